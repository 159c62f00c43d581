"""The steps of jobs, and the leases under which workers run them."""

from dataclasses import dataclass
from uuid import uuid4

from sqlalchemy import ColumnElement, Connection, delete, func, insert, select, update

from simfuse.store.database import Now
from simfuse.store.tables import steps


@dataclass(frozen=True)
class Lease:
    """One attempt at a step. Only the holder of the current token may record an outcome."""

    id: int
    job_id: str
    stage: int
    part: int
    attempts: int
    token: str


def start_stage(connection: Connection, job_id: str, stage: int, part_count: int) -> None:
    """Replace the job's steps with `part_count` new steps of `stage`."""
    connection.execute(delete(steps).where(steps.c.job_id == job_id))
    initial_values = {"job_id": job_id, "stage": stage, "done": False, "attempts": 0}
    initial_values |= {"lease_until": 0, "sent_until": 0}
    connection.execute(
        insert(steps), [initial_values | {"part": part} for part in range(part_count)]
    )


def list_due_steps(connection: Connection, limit: int) -> list[int]:
    """Return the ids of unleased steps. Low parts come first, so small jobs overtake large ones."""
    query = (
        select(steps.c.id).where(_is_available()).order_by(steps.c.part, steps.c.id).limit(limit)
    )
    return list(connection.scalars(query))


def mark_steps_sent(connection: Connection, *, window: int, seconds: float) -> list[int]:
    """Mark the unsent ones among each job's first `window` available steps, and return their ids.

    They become overdue after `seconds`.
    """
    rank = func.row_number().over(partition_by=steps.c.job_id, order_by=steps.c.part)
    available = select(steps.c.id, rank.label("rank")).where(_is_available()).subquery()
    unsent = (
        select(steps.c.id)
        .where(steps.c.id.in_(select(available.c.id).where(available.c.rank <= window)))
        .where(_is_available(), steps.c.sent_until == 0)
        .with_for_update(skip_locked=True)
    )
    query = update(steps).where(steps.c.id.in_(unsent)).values(sent_until=Now() + seconds)
    return sorted(connection.scalars(query.returning(steps.c.id)))


def count_sent_steps(connection: Connection) -> tuple[int, int]:
    """Return the number of steps that are sent but not leased, and how many are overdue."""
    query = select(func.count(), func.count().filter(steps.c.sent_until < Now()))
    sent_count, overdue_count = connection.execute(query.where(steps.c.sent_until > 0)).one()
    return sent_count, overdue_count


def mark_overdue_unsent(connection: Connection) -> None:
    """Mark the overdue steps as unsent, so that they are sent again."""
    overdue = select(steps.c.id).where(steps.c.sent_until > 0, steps.c.sent_until < Now())
    unlocked = steps.c.id.in_(overdue.with_for_update(skip_locked=True))
    connection.execute(update(steps).where(unlocked).values(sent_until=0))


def acquire_lease(connection: Connection, step_id: int, seconds: float) -> Lease | None:
    """Lease the step for `seconds`. Return None if it is leased, done or deleted."""
    row = connection.execute(
        update(steps)
        .where(steps.c.id == step_id, _is_available())
        .values(token=uuid4().hex, attempts=steps.c.attempts + 1)
        .values(lease_until=Now() + seconds, sent_until=0)
        .returning(*steps.c["id", "job_id", "stage", "part", "attempts", "token"])
    ).first()
    return None if row is None else Lease(*row)


def extend_lease(connection: Connection, lease: Lease, seconds: float) -> bool:
    """Make the lease expire `seconds` from now. Return False if it has been lost."""
    query = (
        update(steps).where(_is_leased_by(lease)).values(lease_until=Now() + seconds, sent_until=0)
    )
    return connection.execute(query).rowcount == 1


def release_lease(connection: Connection, lease: Lease, *, delay_seconds: float) -> None:
    """Make the step available after `delay_seconds`, without counting this attempt."""
    values = {"token": None, "attempts": lease.attempts - 1, "lease_until": Now() + delay_seconds}
    connection.execute(update(steps).where(_is_leased_by(lease)).values(values))


def finish_step(connection: Connection, lease: Lease) -> bool:
    """Mark the step as done. Return False if the lease has been lost."""
    return (
        connection.execute(
            update(steps).where(_is_leased_by(lease)).values(done=True, sent_until=0)
        ).rowcount
        == 1
    )


def get_done_fraction(connection: Connection, job_id: str) -> float:
    """Return the fraction of the current stage's steps that are done."""
    query = select(func.count().filter(steps.c.done), func.count()).where(steps.c.job_id == job_id)
    done_count, step_count = connection.execute(query).one()
    return done_count / step_count


def expire_all_leases(connection: Connection) -> None:
    """Make every lease expire now."""
    connection.execute(update(steps).values(lease_until=0))


def _is_available() -> ColumnElement[bool]:
    return ~steps.c.done & (steps.c.lease_until < Now())


def _is_leased_by(lease: Lease) -> ColumnElement[bool]:
    return (steps.c.id == lease.id) & (steps.c.token == lease.token) & ~steps.c.done
