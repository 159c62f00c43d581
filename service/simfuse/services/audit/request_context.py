"""The audit state of the current request: its caller and the objects that it accessed."""

from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field

from simfuse.store.control.keys import Key


@dataclass
class AuditContext:
    """The values that the request's audit entry will record."""

    key: Key | None = None
    target: str | None = None
    objects: dict[str, None] = field(default_factory=dict)  # an ordered set


# None in job steps and maintenance tasks.
current_audit_context: ContextVar[AuditContext | None] = ContextVar("audit_context", default=None)


def record_object_access(ids: Iterable[str]) -> None:
    """Add the object `ids` to the request's audit entry."""
    if (audit_context := current_audit_context.get()) is not None:
        audit_context.objects.update(dict.fromkeys(ids))


def set_audit_target(target: str) -> None:
    """Record a target that the request's path does not contain, such as a created resource."""
    if (audit_context := current_audit_context.get()) is not None:
        audit_context.target = target


def get_caller_id() -> str | None:
    """Return the id of the request's key, or None if there is none."""
    audit_context = current_audit_context.get()
    return audit_context.key.id if audit_context and audit_context.key else None
