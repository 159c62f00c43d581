"""Compile the kernels of the main job, or load them from the cache, before work arrives."""

from simfuse.core.library.similarity import fuse
from simfuse.core.plotting.alignment import Alignment


def warm_up() -> None:
    """Fuse a small synthetic cohort, so that the main kernels are compiled or loaded."""
    objects = {
        str(n): {
            "record": {"age": n * n},
            "series": [[0, n], [1, 2 * n]],
            "set": [n],
            "vector": [n, 1],
        }
        for n in range(1, 4)
    }
    # Text shares the kernel of sets, and images that of vectors.
    similarity = fuse(objects, {"set": {"type": "set"}, "vector": {"type": "vector"}})
    similarity.neighbors("1")
    Alignment.from_fusion(similarity.fusion, "series", "1", "2")
