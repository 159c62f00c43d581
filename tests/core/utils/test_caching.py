"""A cached property is computed once per object, however many threads read it."""

import time
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

from simfuse.core import fuse
from simfuse.core.fusion.snapshot import Snapshot
from simfuse.core.utils.caching import locked_cached_property
from tests.support.datasets.randomized import generate_random_objects


def test_concurrent_reads_pack_cohort_once(tmp_path, monkeypatch):
    fuse(generate_random_objects(0, 20), only=["plain"]).fusion.snapshot.save(tmp_path)
    snapshot, pack_calls = Snapshot.load(tmp_path), []
    measure = type(snapshot.measures["plain"])
    monkeypatch.setattr(measure, "pack", lambda *_: (pack_calls.append(1), time.sleep(0.05)))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: snapshot.packed, range(8)))
    assert pack_calls == [1]


def test_objects_do_not_share_a_lock():
    barrier = Barrier(2, timeout=30)

    class BarrierParty:
        @locked_cached_property
        def arrival_index(self):
            return barrier.wait()

    with ThreadPoolExecutor(2) as pool:
        assert sorted(
            pool.map(lambda party: party.arrival_index, [BarrierParty(), BarrierParty()])
        ) == [0, 1]
