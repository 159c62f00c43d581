"""Any sequence of uploads stores what a reference model predicts, however it is staged."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from simfuse.core.loading.cohort_builder import build_cohort_from_objects
from simfuse.ingest import decoding
from simfuse.ingest.tables import delimited
from simfuse.services.datasets import cohort_reader
from simfuse.services.jobs.lookup import find_dataset
from simfuse.store.data import staging
from tests.support.api_requests import assert_success, create_empty_dataset, post_csv

IDS, REFS = st.sampled_from("pqrs"), st.sampled_from(["", "", "a", "b"])
NUMBERS = st.sampled_from([0, -2.5, 0.1, 1 / 3, 1e9 + 1e-4, -1e30, 5e-324])
POINTS = st.tuples(IDS, st.just("HR"), st.sampled_from([0, -1, 0.5, 1e18]), NUMBERS, REFS)
FIELDS = st.tuples(IDS, st.just("HIS"), st.sampled_from("xy"), st.sampled_from("uvw"), REFS)
UPLOADS = st.tuples(st.lists(POINTS | FIELDS, min_size=1, max_size=12), st.booleans())


def apply_upload(stored_rows, rows, is_replace):
    """Return the rows that are stored after uploading `rows`."""
    refs = {row[4] for row in rows} - {""}
    replaced_series = {row[:2] for row in rows if is_replace and row[1] == "HR"}
    result = {row for row in stored_rows if row[4] not in refs and row[:2] not in replaced_series}
    for row in rows:
        result = {stored for stored in result if row[1] == "HR" or stored[:3] != row[:3]} | {row}
    return result


def build_objects(ids, rows):
    objects = {id_: {"HR": [], "HIS": {}} for id_ in ids}
    for id_, element, field, value, _ in rows:
        if element == "HR":
            objects[id_]["HR"].append([field, value])
        else:
            objects[id_]["HIS"][field] = value
    return objects


def get_tuples(cohort):
    return {
        name: element.tuples.rows()
        for name, element in cohort.elements.items()
        if len(element.tuples)
    }


@settings(max_examples=25)
@given(uploads=st.lists(UPLOADS, min_size=1, max_size=3), use_small_batches=st.booleans())
def test_uploads_match_reference_model(api, uploads, use_small_batches):
    dataset, state, ids, revision = create_empty_dataset(api), set(), set(), 0
    dataset_id = find_dataset(api.context, dataset.rpartition("/")[2]).id
    with pytest.MonkeyPatch.context() as patch:
        if use_small_batches:
            patch.setattr(staging, "MAX_BUFFERED_ROWS", 6)
            patch.setattr(staging, "MAX_GROUP_ROWS", 4)
            patch.setattr(staging, "SPILL_CHUNK_ROWS", 2)
            patch.setattr(delimited, "HEAD_CHARACTERS", 40)
            patch.setattr(decoding, "CHARACTERS_IN_BLOCK", 60)
            patch.setattr(cohort_reader, "MAX_TUPLES_PER_READ", 4)
            patch.setattr(cohort_reader, "MIN_TUPLES_PER_READER", 1)
        for rows, is_replace in uploads:
            table = ["object,element,field,value,ref", *(",".join(map(str, row)) for row in rows)]
            mode = "replace" if is_replace else "merge"
            report = assert_success(post_csv(api, f"{dataset}/tuples", "\n".join(table), mode=mode))
            previous_state, state = state, apply_upload(state, rows, is_replace)
            changed_ids = {row[0] for row in previous_state ^ state} | {
                row[0] for row in rows
            } - ids
            ids |= changed_ids
            assert (report["stored"], report["replaced"]) == (
                len(state - previous_state),
                len(previous_state - state),
            )
            assert report["revision"] == revision + bool(changed_ids)

            _, cohort, mask = cohort_reader.read_changes(
                api.context, dataset_id, changed_after=revision
            )
            assert {
                id_ for id_, is_changed in zip(cohort.ids, mask, strict=True) if is_changed
            } == changed_ids
            changed_objects = build_objects(ids, [row for row in state if row[0] in changed_ids])
            assert get_tuples(cohort) == get_tuples(build_cohort_from_objects(changed_objects))
            revision = report["revision"]
        _, cohort = cohort_reader.read_cohort(api.context, dataset_id)
    assert get_tuples(cohort) == get_tuples(build_cohort_from_objects(build_objects(ids, state)))
    summary = assert_success(api.get(dataset))
    assert (summary["objects"], summary["tuples"]) == (len(ids), len(state))
    for element in summary["elements"]:
        assert element["objects"] == len({row[0] for row in state if row[1] == element["name"]})
