"""Store the batches that a reader produces, and report the outcome."""

from typing import Any, Literal

from pydantic import Field

from simfuse.core.parsing.value_format import ValueFormat
from simfuse.core.utils.base_model import Model
from simfuse.errors import Conflict
from simfuse.ingest.batch import Source
from simfuse.services.context import Context
from simfuse.services.datasets.elements import build_element_response
from simfuse.services.ingestion import DatasetTransaction, open_dataset_transaction

SKIP_ADVICE = "Nothing was stored; on_error=skip stores the other rows."

OnError = Literal["refuse", "skip"]


class UploadPolicy(Model):
    """How an upload handles invalid rows and stored values."""

    on_error: OnError = Field("refuse", description="Whether one invalid row fails the upload")
    mode: Literal["merge", "replace"] = Field(
        "merge", description="`replace` replaces each series in the upload entirely"
    )
    dry_run: bool = Field(False, description="Report what would happen, and store nothing")


class BadRow(Model):
    """The number of a rejected row, and the reason."""

    row: int
    detail: str


def _is_none(value: object) -> bool:
    return value is None


class Report(Model):
    """The outcome of a write to a dataset."""

    revision: int
    rows: int = Field(description="Rows read")
    stored: int = Field(description="Values added")
    replaced: int = Field(description="Stored values removed")
    missing: int = Field(description="Values omitted as missing")
    suppressed: int = Field(description="Rows of erased objects")
    rejected: int = Field(description="Invalid values omitted under `on_error=skip`")
    problems: list[BadRow] = Field(description="The first rejected rows")
    skipped: dict[str, int] = Field(description="Counts of skipped input, by reason")
    objects: int | None = Field(
        None, exclude_if=_is_none, description="Dry run only: the resulting object count"
    )
    elements: dict[str, Any] | None = Field(
        None, exclude_if=_is_none, description="Dry run only: the resulting elements"
    )


def upload_batches(
    context: Context,
    dataset: str,
    source: Source,
    *,
    value_format: ValueFormat | None = None,
    policy: UploadPolicy | None = None,
) -> Report:
    """Write all batches of `source` to `dataset` in one transaction."""
    policy = policy or UploadPolicy()
    with open_dataset_transaction(context, dataset, value_format) as transaction:
        has_generated_ids = False
        for batch in source(transaction.parse_context):
            has_generated_ids |= batch.has_generated_ids
            transaction.add_batch(batch, replacing=policy.mode == "replace")
        if policy.on_error == "refuse":
            transaction.parse_context.report.raise_if_rejected(SKIP_ADVICE)
        transaction.apply()
        if has_generated_ids and transaction.dataset.objects and transaction.has_changes:
            raise Conflict(
                "id= is required unless the dataset is empty. Set it to the column of ids."
            )
        return _roll_back_dry_run(transaction) if policy.dry_run else build_report(transaction)


def build_report(transaction: DatasetTransaction) -> Report:
    """Build the report of an applied transaction."""
    report = transaction.parse_context.report
    return Report(
        revision=transaction.revision,
        **vars(transaction.counts),
        missing=report.missing_count,
        rejected=report.rejected_count,
        problems=[BadRow(**problem) for problem in report.problems],
        skipped=report.skipped,
    )


def retract_ref(context: Context, dataset: str, ref: str) -> Report:
    """Remove the tuples that were stored with `ref`."""
    with open_dataset_transaction(context, dataset) as transaction:
        if "\0" not in ref:  # SQLite would read up to the NUL
            transaction.retract_ref(ref)
        transaction.apply()
        return build_report(transaction)


def _roll_back_dry_run(transaction: DatasetTransaction) -> Report:
    """Roll the transaction back, and report the state that it would have produced."""
    views = {
        name: build_element_response(transaction.connection, transaction.dataset.id, element)
        for name, element in transaction.elements.items()
    }
    dry_run_fields = {
        "objects": transaction.dataset.objects + transaction.object_count_delta,
        "elements": views,
    }
    transaction.connection.rollback()
    return build_report(transaction).model_copy(
        update={"revision": transaction.dataset.revision, **dry_run_fields}
    )
