"""Translate storage failures to errors whose messages contain no patient values."""

import errno
import re
import sqlite3
import sys

from polars.exceptions import PanicException
from sqlalchemy.exc import DBAPIError, TimeoutError

from simfuse.errors import DiskFull, Invalid, OverLimit, SimfuseError, Unavailable

# A panic in polars is not an `Exception`, and would end a worker's thread if uncaught.
CATCHABLE_EXCEPTIONS = (Exception, PanicException)

# numpy and polars report a full disk without its errno.
_DISK_FULL_PATTERN = re.compile(
    r"^Not enough free space|^\d+ requested and \d+ written|\(os error 28\)"
)


def translate_exception(error: BaseException) -> SimfuseError | None:
    """Return the error to report for `error`, or None if it indicates a bug."""
    if isinstance(error, SimfuseError):
        return error
    if isinstance(error, OSError) and (
        error.errno in (errno.ENOSPC, errno.EDQUOT) or _DISK_FULL_PATTERN.search(str(error))
    ):
        return DiskFull("The disk is full.")
    if isinstance(error, MemoryError):
        return OverLimit("The process ran out of memory. Use less data, or raise its memory limit.")
    if isinstance(error, TimeoutError):
        return Unavailable("Every connection to the database is in use. Try again.")
    cause = error.orig if isinstance(error, DBAPIError) else error
    if isinstance(cause, sqlite3.OperationalError):
        return _translate_sqlite_error(cause.sqlite_errorname)
    psycopg = sys.modules.get("psycopg")  # loaded only where PostgreSQL is used
    if psycopg is not None and isinstance(cause, psycopg.Error):
        return _translate_postgresql_error(
            cause, is_transient=isinstance(cause, psycopg.OperationalError)
        )
    return None


def _translate_sqlite_error(code: str) -> SimfuseError | None:
    if code == "SQLITE_FULL":
        return DiskFull("The database's disk is full.")
    if code.startswith(("SQLITE_BUSY", "SQLITE_IOERR", "SQLITE_CANTOPEN")):
        return Unavailable("The database is busy or cannot be reached. Try again.")
    return None


def _translate_postgresql_error(error: Exception, *, is_transient: bool) -> SimfuseError | None:
    sqlstate = getattr(error, "sqlstate", None) or ""
    if sqlstate == "53100":
        return DiskFull("The database's disk is full.")
    if sqlstate.startswith("54"):
        return OverLimit("A name, a ref or a list exceeds the database's size limit.")
    if sqlstate in ("22021", "22P05") or (not sqlstate and "NUL" in str(error)):
        return Invalid("Text must not contain the character NUL.")
    # Class 25 is a server that has become a standby, or has ended a transaction left idle.
    if is_transient or sqlstate in ("25006", "25P03"):
        return Unavailable("The database is busy or cannot be reached. Try again.")
    return None
