"""The arguments of `fuse` and `Similarity`."""

import pytest

from simfuse.core import fuse
from simfuse.errors import Invalid, NotFound
from tests.support.datasets.randomized import generate_random_objects

OBJECTS = generate_random_objects(7, 40, shapes=("plain", "negative"), missing=0.15)


@pytest.fixture(scope="module")
def similarity():
    return fuse(OBJECTS)


def test_k_is_limited_to_object_count(similarity):
    assert similarity.neighbors("o1", k=10**12) == similarity.neighbors("o1", k=len(OBJECTS))


def test_k_below_one_is_rejected(similarity):
    with pytest.raises(Invalid, match="k must be 1 or more, not 0"):
        similarity.query({"new": OBJECTS["o1"]}, k=0)


def test_unknown_id_is_rejected(similarity):
    with pytest.raises(NotFound, match="'unknown'"):
        similarity.distance("o1", "unknown")


def test_query_results_are_sorted_by_id(similarity):
    results = similarity.query({"b": OBJECTS["o1"], "a": OBJECTS["o2"]})
    assert [result["id"] for result in results] == ["a", "b"]


def test_base_is_rejected():
    with pytest.raises(Invalid, match="need a server"):
        fuse(OBJECTS, base="previous")
