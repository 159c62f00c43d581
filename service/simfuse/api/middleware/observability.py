"""Request ids, the access log and request metrics."""

import re
import time
from http import HTTPMethod
from uuid import uuid4

import structlog
from prometheus_client import CollectorRegistry, Counter, Histogram
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

REQUEST_ID_PATTERN = re.compile(r"[A-Za-z0-9_-]{8,64}")
PROBE_ROUTES = ("/healthz", "/readyz")
DURATION_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600)

log = structlog.get_logger()


class ObservabilityMiddleware:
    """Middleware that assigns a request id, and logs and measures each request.

    It records route templates only, because paths and queries contain object ids.
    """

    def __init__(self, app: ASGIApp, registry: CollectorRegistry) -> None:
        self.app = app
        self.request_counter = Counter(
            "simfuse_requests",
            "Requests answered",
            ["method", "route", "status"],
            registry=registry,
        )
        self.durations = Histogram(
            "simfuse_request_seconds",
            "Time to the answer's last byte",
            ["method", "route"],
            buckets=DURATION_BUCKETS,
            registry=registry,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Process one ASGI connection."""
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        supplied_id = Headers(scope=scope).get("x-request-id", "")
        request_id = supplied_id if REQUEST_ID_PATTERN.fullmatch(supplied_id) else uuid4().hex
        start, status = time.perf_counter(), 499  # 499 remains if the client disconnects

        async def send_with_request_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", request_id.encode())]
            await send(message)

        with structlog.contextvars.bound_contextvars(request=request_id):
            try:
                await self.app(scope, receive, send_with_request_id)
            finally:
                self._record_request(scope, status, time.perf_counter() - start)

    def _record_request(self, scope: Scope, status: int, seconds: float) -> None:
        route = getattr(scope.get("route"), "path", "unknown")
        method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "other"
        self.request_counter.labels(method, route, status).inc()
        self.durations.labels(method, route).observe(seconds)
        write_log = log.debug if route in PROBE_ROUTES else log.info
        write_log("request", method=method, route=route, status=status, seconds=round(seconds, 4))
