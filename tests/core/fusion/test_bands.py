"""Stored bands equal computed values to the bit, also after an update or an erasure."""

from dataclasses import replace

import numpy as np
import psutil
import pytest
from numpy.testing import assert_array_equal

from simfuse.core import fuse
from simfuse.core.fusion import incremental, neighbor_search, queries
from simfuse.core.fusion.band_layout import BandLayout, get_band_path
from simfuse.core.fusion.combine import PLANES
from simfuse.core.fusion.queries import ObjectReference
from simfuse.core.fusion.snapshot import Snapshot
from simfuse.core.fusion.storage import band_reader
from simfuse.core.fusion.storage.artifact import (
    BANDS_DIRECTORY,
    CALIBRATION_DIRECTORY,
    SNAPSHOT_DIRECTORY,
    PublishedFusion,
)
from simfuse.core.fusion.storage.band_reader import BandReader
from simfuse.core.fusion.storage.band_writer import ReuseSource, compute_band
from simfuse.core.fusion.top_k import NeighborLists
from simfuse.core.loading.cohort_builder import build_cohort_from_objects
from tests.support.datasets.randomized import generate_random_objects

STORES = ["all", "fused", "unfused", "neighbors"]
ERASED_IDS = {"o0", "o17", "o99"}


@pytest.fixture(scope="module")
def objects():
    return generate_random_objects(3, 260, shapes=("plain", "constant"), missing=0.4)


@pytest.fixture(scope="module")
def on_demand(objects) -> PublishedFusion:
    fusion = fuse(objects).fusion
    return PublishedFusion(fusion.snapshot, fusion.scales, fusion.weights, fusion.object_means)


def write_bands(fusion, store, directory, edges=(0, 1, 70, 199), previous=None):
    """Return `fusion` with its bands stored in `directory`."""
    options = {"store": "fused", "unfused": True} if store == "unfused" else {"store": store}
    layout = BandLayout(edges=[*edges, len(fusion.ids)], **options)
    directory.mkdir()
    for index in range(len(edges)):
        np.save(get_band_path(directory, index), compute_band(fusion, layout, index, previous))
    return replace(fusion, bands=BandReader(directory, layout, fusion.all_indices))


def assert_same_values(actual, expected):
    assert actual.ids == expected.ids
    all_indices = actual.all_indices
    scattered = np.random.default_rng(0).integers(len(actual.ids), size=(2, 50))
    for rows, columns in [(all_indices, all_indices), scattered]:
        block = expected.get_block(rows, columns, elements=True)
        assert_array_equal(actual.get_block(rows, columns, elements=True).elements, block.elements)
        assert_array_equal(actual.get_block(rows, columns).planes, block.planes)
    for k in (5, 100, 128):
        assert_array_equal(
            actual.find_neighbors(all_indices, k), expected.find_neighbors(all_indices, k)
        )


def test_neighbors_are_sorted_by_distance_then_index(on_demand):
    distances = np.where(
        np.isnan(on_demand.get_matrix("fm")), np.inf, on_demand.get_matrix("expected")
    )
    np.fill_diagonal(distances, np.inf)
    order = np.argsort(distances, axis=1, kind="stable")
    expected = np.where(np.isinf(np.take_along_axis(distances, order, axis=1)), -1, order)
    assert_array_equal(on_demand.find_neighbors(on_demand.all_indices, 200), expected[:, :200])


@pytest.mark.parametrize("store", STORES)
def test_search_skips_masked_candidates(on_demand, store, tmp_path):
    source = write_bands(on_demand, store, tmp_path / "bands").blocks
    rows, candidates = on_demand.all_indices, on_demand.all_indices[::2]
    mask = np.random.default_rng(2).random((len(rows), len(candidates))) < 0.5
    lists = NeighborLists.create_empty(len(rows), 5)
    neighbor_search.search_top_k(
        neighbor_search.iterate_ranking_blocks(source, rows, candidates),
        candidates,
        np.full(len(rows), -1),
        [lists],
        lambda block: mask[block.row_slice, block.column_slice],
    )
    is_allowed = mask & ~np.isnan(on_demand.get_matrix("fm")[:, ::2])
    distances = np.where(is_allowed, on_demand.get_matrix("expected")[:, ::2], np.inf)
    assert_array_equal(lists.distances, np.sort(distances, axis=1)[:, :5])


@pytest.mark.parametrize("store", STORES)
def test_stored_values_equal_computed_values(on_demand, store, tmp_path):
    assert_same_values(write_bands(on_demand, store, tmp_path / "bands"), on_demand)


@pytest.mark.parametrize("batch_size", [1, 3, 32])
def test_batched_pairs_equal_single_pairs(on_demand, batch_size, monkeypatch):
    monkeypatch.setattr(queries, "PAIR_BATCH_SIZE", batch_size)
    random = np.random.default_rng(1)
    pairs = [*random.integers(260, size=(90, 2)), *((7, n) for n in range(40)), (9, 9), (9, 9)]
    references = [(ObjectReference(True, a), ObjectReference(True, b)) for a, b in pairs]
    results = queries.describe_pairs(on_demand, references, on_demand.thresholds)
    for (a, b), values in zip(pairs, results, strict=True):
        a, b = on_demand.ids[a], on_demand.ids[b]
        expected = queries.describe_pair(on_demand, a, b, on_demand.thresholds)
        np.testing.assert_equal({"a": a, "b": b, **values}, expected)


def count_mappings(directory):
    mappings = psutil.Process().memory_maps()
    return sum(mapping.path.startswith(str(directory)) for mapping in mappings)


def test_mapping_count_is_bounded_over_all_fusions(on_demand, tmp_path, monkeypatch):
    monkeypatch.setattr(band_reader, "MAX_MAPPING_COUNT", 10)
    fusions = [
        write_bands(on_demand, "fused", tmp_path / str(height), edges=range(0, 260, height))
        for height in (10, 30, 40, 50)
    ]
    for fusion in fusions:
        assert_array_equal(fusion.get_matrix(), on_demand.get_matrix())
        assert 0 < count_mappings(tmp_path) <= 10


def test_mappings_keep_no_file_open(on_demand, tmp_path):
    fusion = write_bands(on_demand, "fused", tmp_path / "bands")
    fusion.get_matrix()
    assert count_mappings(tmp_path) > 0
    assert not any(file.path.startswith(str(tmp_path)) for file in psutil.Process().open_files())


def test_mappings_are_closed_with_their_fusion(on_demand, tmp_path):
    fusion = write_bands(on_demand, "fused", tmp_path / "bands")
    fusion.get_matrix()
    assert count_mappings(tmp_path) > 0
    del fusion
    assert count_mappings(tmp_path) == 0


def test_stored_lists_are_read_in_batches(on_demand, tmp_path, monkeypatch):
    monkeypatch.setattr(neighbor_search, "LIST_BATCH_SIZE", 37)
    assert_same_values(write_bands(on_demand, "neighbors", tmp_path / "bands"), on_demand)


@pytest.mark.parametrize("store", STORES)
def test_erasure_keeps_other_values(on_demand, store, tmp_path):
    remaining = write_bands(on_demand, store, tmp_path / "original").drop_objects(ERASED_IDS)
    assert_same_values(remaining, on_demand.drop_objects(ERASED_IDS))


@pytest.mark.parametrize("store", STORES)
def test_saving_after_erasure_keeps_other_values(on_demand, store, tmp_path):
    write_bands(on_demand, store, tmp_path / "original").drop_objects(ERASED_IDS).save(tmp_path)
    snapshot = Snapshot.load(tmp_path / SNAPSHOT_DIRECTORY)
    loaded = PublishedFusion.load(
        snapshot, tmp_path / CALIBRATION_DIRECTORY, tmp_path / BANDS_DIRECTORY
    )
    keep_mask = ~on_demand.cohort.get_id_mask(ERASED_IDS)
    for name in PLANES:
        expected = on_demand.get_matrix(name)[np.ix_(keep_mask, keep_mask)]
        assert_array_equal(loaded.get_matrix(name), expected)
    assert_same_values(loaded, on_demand.drop_objects(ERASED_IDS))


@pytest.fixture(scope="module")
def update(objects, on_demand):
    """The updated fusion, the same objects measured anew, and their indices in `on_demand`."""
    values = generate_random_objects(4, 6, shapes=("plain", "constant")).values()
    changed = dict(zip(["a first", "o100", "o100 copy", "o55", "z last"], values, strict=False))
    current = objects | changed
    ids = sorted(current.keys() - {"o7", "o200"})
    snapshot, changed_mask = incremental.update_snapshot(
        on_demand.snapshot, on_demand.spec, ids, build_cohort_from_objects(changed)
    )
    means = on_demand.object_means.update_objects(
        on_demand.cohort, snapshot, on_demand.scales, changed_mask
    )
    from_scratch = on_demand.prepare_queries(
        build_cohort_from_objects({id_: current[id_] for id_ in ids})
    )
    indices = [-1 if id_ in changed else on_demand.cohort.index_by_id[id_] for id_ in ids]
    updated = replace(on_demand, snapshot=snapshot, object_means=means)
    return updated, from_scratch, np.array(indices)


@pytest.mark.parametrize("new_weights", [{}, {"plain": 3}])
@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize("base_store", STORES)
def test_reused_bands_equal_computed_values(
    on_demand, update, base_store, store, new_weights, tmp_path
):
    updated, from_scratch, indices = update
    updated = replace(updated, weights=on_demand.weights | new_weights)
    previous = ReuseSource(write_bands(on_demand, base_store, tmp_path / "base"), indices)
    actual = write_bands(updated, store, tmp_path / "updated", previous=previous)
    assert_same_values(actual, updated.apply_to(from_scratch))
