"""Authentication, rate limiting, authorization and auditing of each request under /v1."""

from collections.abc import Awaitable, Callable

import structlog
from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from starlette.requests import ClientDisconnect

from simfuse.api.middleware.authentication import AccessRule, Authenticator
from simfuse.api.middleware.rate_limit import RateLimiter
from simfuse.api.responses import PRIVATE_HEADERS
from simfuse.errors import Forbidden, SimfuseError, TooManyRequests, Unauthorized
from simfuse.logs import log_failure
from simfuse.services.audit import request_context
from simfuse.services.context import Context
from simfuse.store.control.audit import AuditRecord
from simfuse.store.control.keys import Key
from simfuse.store.error_mapping import CATCHABLE_EXCEPTIONS, translate_exception
from simfuse.store.ids import generate_id

UNAUTHENTICATED_REQUESTS_PER_SECOND = 200  # per client address
OBJECT_PARAMETERS = ("object_id", "id", "object", "a", "b")


class AccessController:
    """Access control and auditing for the routes of one application."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._authenticator = Authenticator(context)
        self._rate_limiter = RateLimiter()

    async def serve(
        self,
        request: Request,
        rule: AccessRule,
        action: str,
        handle: Callable[[], Awaitable[Response]],
    ) -> Response:
        """Call `handle` if the caller passes `rule` and its rate limit, and audit the outcome.

        `action` is the route's operation id. Raises `Unauthorized`, `Forbidden` or
        `TooManyRequests` without calling `handle`.
        """
        self._context.audit_buffer.raise_if_full()
        audit_context = request_context.AuditContext(
            objects=dict.fromkeys(_get_requested_object_ids(request))
        )
        token, status, should_audit = (
            request_context.current_audit_context.set(audit_context),
            499,
            True,
        )
        try:
            try:
                audit_context.key = request.state.key = await self._authenticator.authenticate(
                    request
                )
            except Unauthorized, Forbidden:
                caller = f"address:{_get_client_address(request)}"
                if self._rate_limiter.try_acquire(caller, UNAUTHENTICATED_REQUESTS_PER_SECOND):
                    raise
                should_audit = self._rate_limiter.should_report(caller)
                raise TooManyRequests("Too many requests without a valid key.") from None
            if rate_error := self._check_rate(audit_context.key):
                should_audit = self._rate_limiter.should_report(audit_context.key.id)
                raise rate_error
            rule.authorize(audit_context.key, request.path_params.get("dataset"))
            response = await handle()
            response.raw_headers += PRIVATE_HEADERS
            status = response.status_code
            return response
        except CATCHABLE_EXCEPTIONS as error:
            status = _get_error_status(error)
            raise
        finally:
            request_context.current_audit_context.reset(token)
            if should_audit:
                await self._record_entry(
                    _build_audit_entry(request, rule, action, audit_context, status)
                )

    def _check_rate(self, key: Key) -> SimfuseError | None:
        """Count one request of `key`, and return an error if it exceeds the key's rate."""
        settings = self._context.settings
        rate = min(key.requests_per_second or float("inf"), settings.max_requests_per_second)
        if self._rate_limiter.try_acquire(key.id, rate):
            return None
        if rate == settings.max_requests_per_second:
            reason = "This key exceeds the number of requests per second"
            return settings.create_error("max_requests_per_second", reason, TooManyRequests)
        detail = f"This key may make {rate:g} requests per second (its requests_per_second)."
        return TooManyRequests(detail, limit="requests_per_second")

    async def _record_entry(self, entry: AuditRecord) -> None:
        """Store a successful write's entry before the response. Buffer all other entries."""
        self._context.audit_buffer.add_entry(entry)
        if entry.access != "read" and entry.status < 400:
            try:
                await run_in_threadpool(self._context.audit_buffer.flush)
            except Exception as error:  # the write is committed; the next flush retries its entry
                log_failure("audit entries not written", error)


def _build_audit_entry(
    request: Request,
    rule: AccessRule,
    action: str,
    audit_context: request_context.AuditContext,
    status: int,
) -> AuditRecord:
    path_params = request.path_params
    targets = [
        value for name, value in path_params.items() if name not in ("dataset", *OBJECT_PARAMETERS)
    ]
    return AuditRecord(
        id=generate_id(),
        key=audit_context.key.id if audit_context.key else None,
        key_name=audit_context.key.name if audit_context.key else None,
        access=rule.access,
        action=action,
        dataset=path_params.get("dataset"),
        target=audit_context.target or "/".join(targets) or None,
        objects=list(audit_context.objects),
        status=status,
        request=structlog.contextvars.get_contextvars().get("request"),
        address=_get_client_address(request),
    )


def _get_requested_object_ids(request: Request) -> list[str]:
    """Return the object ids in the path and, for GET, in the query.

    In an upload the same query parameters are column names.
    """
    if "dataset" not in request.path_params:
        return []
    parameters = {
        **(request.query_params if request.method == "GET" else {}),
        **request.path_params,
    }
    return [parameters[name] for name in OBJECT_PARAMETERS if name in parameters]


def _get_client_address(request: Request) -> str | None:
    return request.client.host if request.client else None


def _get_error_status(error: BaseException) -> int:
    if isinstance(error, RequestValidationError):
        return 422
    if isinstance(error, ClientDisconnect):
        return 499
    service_error = translate_exception(error)
    return service_error.status if service_error else getattr(error, "status_code", 500)
