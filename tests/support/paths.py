"""The repository's root, and the directory of real data beside it."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
SHARED_DATA_DIRECTORY = ROOT.parent / "shared"
