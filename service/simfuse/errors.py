"""The errors that simfuse reports, each with a stable code and an HTTP status."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self


class SimfuseError(Exception):
    """The base class of all reported errors.

    `detail` states the cause and its location. It may quote patient values: never log it. `extra`
    holds further members of the problem.
    """

    status: ClassVar[int] = 500
    code: ClassVar[str] = "internal_error"

    def __init__(self, detail: str, **extra: Any) -> None:
        super().__init__(detail)
        self.detail = detail
        self.extra = extra

    def to_problem(self) -> dict[str, Any]:
        """Return the error as an RFC 9457 problem."""
        return {
            "title": self.code.replace("_", " ").capitalize(),
            "status": self.status,
            "code": self.code,
            "detail": self.detail,
            **self.extra,
        }


class Unauthorized(SimfuseError):
    """The request has no valid key or token."""

    status, code = 401, "unauthorized"


class Forbidden(SimfuseError):
    """The caller lacks the required scope or access to the dataset."""

    status, code = 403, "forbidden"


class NotFound(SimfuseError):
    """The dataset, object, element, resource or key does not exist."""

    status, code = 404, "not_found"


class Conflict(SimfuseError):
    """The request conflicts with the current state."""

    status, code = 409, "conflict"


class Overtaken(Conflict):
    """An erasure has changed a job's input between two of its steps."""

    code = "overtaken"


class NotReady(SimfuseError):
    """The resource has no result, because its job has not succeeded."""

    status, code = 409, "not_ready"


class TooLarge(SimfuseError):
    """The request's body exceeds a size limit."""

    status, code = 413, "too_large"


class UnsupportedMedia(SimfuseError):
    """The body's media type or encoding is not supported."""

    status, code = 415, "unsupported_media_type"


class Invalid(SimfuseError, ValueError):
    """A parameter or the input data is invalid."""

    status, code = 422, "invalid_input"

    @classmethod
    def from_validation_errors(cls, findings: Sequence[Mapping[str, Any]], *location: str) -> Self:
        """Create the error from the `errors()` of a failed pydantic validation.

        `location` is prepended to the path of each finding.
        """
        lines = (
            f"{'.'.join(map(str, (*location, *finding['loc'])))}: {finding['msg']}"
            for finding in findings[:10]
        )
        return cls("; ".join(lines).encode(errors="replace").decode())


class BadRows(Invalid):
    """Rows of an upload cannot be parsed."""

    code = "bad_rows"


class OverLimit(Invalid):
    """The request exceeds a configured limit or the available memory."""

    code = "over_limit"


class OutcomeLeak(Invalid):
    """The extent of the objects' observations reveals a classifier's label."""

    code = "outcome_leak"


class TooManyRequests(SimfuseError):
    """The caller exceeds its request rate or its number of active jobs."""

    status, code = 429, "too_many_requests"


class JobFailed(SimfuseError):
    """A job failed for a reason other than its input."""

    code = "job_failed"


class Unavailable(SimfuseError):
    """A store or a server resource is temporarily unavailable. The request may be retried."""

    status, code = 503, "unavailable"


class DiskFull(SimfuseError):
    """The disk of the database or of the blob store is full."""

    status, code = 507, "disk_full"


class Misconfigured(SimfuseError):
    """A setting or the installation is wrong. This stops a command; `detail` gives the remedy."""

    code = "misconfigured"
