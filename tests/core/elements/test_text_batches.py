"""Text is tokenized only when needed, in batches whose size does not change the result."""

import numpy as np
import pytest

from simfuse.core import fuse
from simfuse.core.elements import text
from simfuse.core.fusion.snapshot import Snapshot
from tests.support.samples import compute_raw_distances, draw_sample_element, fit_measure


@pytest.mark.parametrize("batch_bytes", [1, 50, 400])
def test_batch_size_does_not_change_fit_or_distances(monkeypatch, batch_bytes):
    def fit_and_compare():
        element = draw_sample_element("text", [None, *range(20), None, None, *range(20, 40), None])
        measure = fit_measure(element)
        return measure.model_dump(), compute_raw_distances(measure, element)

    expected_fit, expected_distances = fit_and_compare()
    monkeypatch.setattr(text, "BATCH_BYTES", batch_bytes)
    actual_fit, actual_distances = fit_and_compare()
    assert actual_fit == expected_fit
    np.testing.assert_array_equal(actual_distances, expected_distances)


def test_field_presence_does_not_tokenize_text(tmp_path, monkeypatch):
    """Reading stored distances needs the presence of fields, but no packed text."""
    objects = {f"p{n}": {"note": f"word{n} cough", "record": {"a": n, "b": -n}} for n in range(5)}
    fuse(objects, {"note": {"type": "text"}}).fusion.snapshot.save(tmp_path)
    monkeypatch.setattr(text, "_count_words", lambda *_: pytest.fail("text was tokenized"))
    assert list(Snapshot.load(tmp_path).field_bits) == [1]
