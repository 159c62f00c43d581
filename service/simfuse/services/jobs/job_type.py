"""The interface of a type of computed resource: its planning, its stages and its loading."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from pathlib import Path
from threading import Event
from typing import Any, ClassVar, Protocol, Self

from simfuse.core.utils.base_model import Model
from simfuse.errors import SimfuseError
from simfuse.services.context import Context
from simfuse.store.blobs.local import BlobDirectory
from simfuse.store.control.jobs import Job
from simfuse.store.data.datasets import Dataset


class Artifact(Protocol):
    """The loaded output of a job."""

    def build_result(self) -> Mapping[str, Any]:
        """Return the resource's `result`."""

    def drop_objects(self, ids: Collection[str]) -> Self:
        """Return a copy without any data of the objects `ids`. Unknown ids are ignored."""

    def save(self, directory: Path, /) -> None:
        """Write the files that `JobType.load` reads."""


class StepAbandoned(Exception):
    """The job was cancelled, or another worker has leased the step."""


@dataclass(frozen=True)
class Step:
    """One part of a stage. It may run twice, so it must write the same files each time.

    Only the first stage may read the tuple table. It has one part, and each attempt gets a new
    `directory`, which becomes the job's if that attempt is recorded.
    """

    context: Context
    job: Job
    part: int
    directory: BlobDirectory
    lease_lost: Event

    def raise_if_cancelled(self) -> None:
        """Raise `StepAbandoned` if the lease is lost. Long steps call this periodically."""
        if self.lease_lost.is_set():
            raise StepAbandoned

    def get_shared[Value](self, name: str, load: Callable[[], Value]) -> Value:
        """Return `load()`, cached for this process's steps of the job until the job ends."""
        return self.context.cache.get((self.job.id, f"{self.directory.path.name}/{name}"), load)


@dataclass(frozen=True)
class StepOutcome:
    """The output of a step.

    `state` is merged into the job's state, and `revision` is the dataset revision that was read.
    Only the last stage has a `result`.
    """

    state: Mapping[str, Any] = field(default_factory=dict)
    revision: int | None = None
    result: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class Stage:
    """A phase of a job, whose parts may run in parallel.

    `count_parts` takes the job's state, and a count of 0 skips the stage. `weight` is the stage's
    relative weight in the job's progress.
    """

    run: Callable[[Step], StepOutcome | None]
    count_parts: Callable[[Mapping[str, Any]], int] = lambda state: 1
    weight: float = 1


@dataclass(frozen=True)
class JobPlan[Spec: Model]:
    """A validated spec, the revision that it will read and the ids of the resources it uses."""

    spec: Spec
    revision: int
    uses: Sequence[str] = ()
    estimate: Mapping[str, Any] = field(default_factory=dict)
    limit_error: SimfuseError | None = None  # set if the estimate exceeds a limit


class JobType[Spec: Model, Loaded: Artifact](ABC):
    """A type of computed resource. Its one instance is `simfuse.services.{name}.JOB_TYPE`."""

    name: ClassVar[str]  # as in the URL: "fusions"
    stages: ClassVar[Sequence[Stage]]

    @abstractmethod
    def plan(self, context: Context, dataset: Dataset, spec: Spec) -> JobPlan[Spec]:
        """Validate `spec`, fill in its defaults and resolve its names to ids."""

    def requires_name(self, spec: Spec) -> bool:
        """Return whether `spec` can only be submitted with a name."""
        return False

    @abstractmethod
    def load(self, context: Context, dataset_id: str, directory: BlobDirectory) -> Loaded:
        """Load the artifact of a succeeded job from its files."""

    def prune_values(self, context: Context, dataset_id: str, artifact: Loaded) -> Loaded:
        """Remove from the fitted state the values that no object in `artifact` has.

        A scrub calls this before it saves. It needs no ids, which a finished scrub has deleted.
        """
        return artifact


@cache
def get_job_type(name: str) -> JobType[Any, Any]:
    """Return the job type whose URL segment is `name`."""
    job_type: JobType[Any, Any] = import_module(f"simfuse.services.{name}").JOB_TYPE
    return job_type
