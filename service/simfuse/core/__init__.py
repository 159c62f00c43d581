"""The mathematics, usable as a library with no server.

>>> from simfuse.core import fuse
>>> patients = {"a": {"PSA": [[0, 4], [30, 5]]}, "b": {"PSA": [[0, 4]]}, "c": {"PSA": [[0, 19]]}}
>>> fuse(patients).neighbors("a", k=1)[0]["id"]
'b'
"""

lazy from simfuse.core.library.similarity import Similarity, fuse
lazy from simfuse.core.library.transformer import FusedDistance

__all__ = ["FusedDistance", "Similarity", "fuse"]
