"""Load and fuse the synthetic cohort of `simfuse serve --demo`."""

from collections.abc import Iterator

from simfuse import demo
from simfuse.core.fusion.spec import FusionSpec
from simfuse.core.loading.raw_rows import build_rows_from_frame
from simfuse.core.parsing.context import ParseContext
from simfuse.core.parsing.value_format import ValueFormat
from simfuse.ingest.batch import Batch
from simfuse.services.context import Context
from simfuse.services.datasets import datasets, elements, uploads
from simfuse.services.fusions import JOB_TYPE
from simfuse.services.jobs import lifecycle, lookup
from simfuse.store.control.jobs import ACTIVE_STATUSES

DATASET, FUSION = "demo", "current"


def prepare_demo(context: Context) -> None:
    """Upload and fuse the demo cohort unless that is done, and wait for the fusion to end."""
    if not datasets.create_dataset(context, DATASET)["objects"]:
        for name, schema in demo.SCHEMAS.items():
            declaration = elements.Declaration(**schema)
            elements.declare_element(
                context, DATASET, name, declaration, value_format=ValueFormat(), skip_invalid=False
            )
        uploads.upload_batches(context, DATASET, _generate_demo_batches)
    dataset = lookup.find_dataset(context, DATASET)
    job_id = lifecycle.submit_job(context, JOB_TYPE, dataset, FusionSpec(), name=FUSION)
    while lookup.locate_job(context, JOB_TYPE, dataset.id, job_id).status in ACTIVE_STATUSES:
        if context.stopping.wait(0.05):
            return


def _generate_demo_batches(_: ParseContext) -> Iterator[Batch]:
    rows = build_rows_from_frame(demo.demo_tuples())
    yield Batch(rows, source_count=len(rows))
