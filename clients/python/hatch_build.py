"""Build `simfuse-client` from the service's own source files."""

from pathlib import Path
from typing import Any, override

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SOURCE_PATTERNS = ("__init__.py", "errors.py", "py.typed", "client/*.py")


class ClientSourceHook(BuildHookInterface):
    """Add the client's files from the repository. A source distribution already contains them."""

    @override
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if Path(self.root, "simfuse").is_dir():
            return
        repository = Path(self.root).parents[1]
        files = build_data["force_include"]
        files[str(repository / "LICENSE")] = "simfuse/client/LICENSE"
        for pattern in SOURCE_PATTERNS:
            for file in (repository / "service/simfuse").glob(pattern):
                files[str(file)] = file.relative_to(repository / "service").as_posix()
