"""Enforcement of the size limits on request bodies."""

from collections.abc import AsyncGenerator
from typing import Any, override

from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders

from simfuse.errors import TooLarge
from simfuse.ingest.json_parsing import parse_json
from simfuse.limits import Limits
from simfuse.memory_budget import reserve_memory

MAX_INLINE_PARSE_BYTES = 2**16  # faster to parse than to pass to a thread


class BoundedRequest(Request):
    """A request whose body is checked against `limits` while it is received."""

    def __init__(self, request: Request, limits: Limits, *, takes_json: bool) -> None:
        super().__init__(request.scope, request.receive)
        if takes_json:  # the route accepts only JSON, and `curl -d` sends a form's media type
            MutableHeaders(scope=self.scope)["content-type"] = "application/json"
        self._limits, self._takes_json = limits, takes_json
        use_json_limit = takes_json and limits.max_json_bytes < limits.max_body_bytes
        self._limit_name = "max_json_bytes" if use_json_limit else "max_body_bytes"

    @override
    async def stream(self) -> AsyncGenerator[bytes]:
        declared_size, size = int(self.headers.get("content-length", 0)), 0
        self._limits.check_limit(self._limit_name, declared_size, "The body has {} bytes", TooLarge)
        async for chunk in super().stream():
            size += len(chunk)
            self._limits.check_limit(
                self._limit_name, size, "The body has {} bytes or more", TooLarge
            )
            if self._takes_json:  # the chunks are kept and then joined; other bodies go to a file
                reserve_memory(2 * size, "the request's body")
            yield chunk

    @override
    async def json(self) -> Any:
        if not hasattr(self, "_json"):
            body = await self.body()
            if len(body) <= MAX_INLINE_PARSE_BYTES:
                self._json = parse_json(body, self._limits)
            else:
                self._json = await run_in_threadpool(parse_json, body, self._limits)
        return self._json
