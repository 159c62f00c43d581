"""HTTP transport to one server: authentication, retries, pagination and streaming."""

import logging
import random
import re
import ssl
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from typing import Any
from urllib.parse import quote

import httpx
import msgspec

from simfuse.client.errors import GATEWAY_ERROR_STATUSES, Unreachable, parse_error_response
from simfuse.client.progress import ProgressCallback, show_progress
from simfuse.client.serialization import Body, to_json_value
from simfuse.errors import Invalid, Misconfigured, Unauthorized

QueryParams = Mapping[str, Any] | None

PAGE_SIZE = 5000
INITIAL_BACKOFF_SECONDS, MAX_BACKOFF_SECONDS = 0.2, 30
LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
CONNECT_ERRORS = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)

# httpx logs every URL, and dataset and audit URLs contain patient ids.
logging.getLogger("httpx").addFilter(
    lambda record: not re.search(r"/v1/(datasets/|audit)", record.getMessage())
)


def build_path(base: str, *names: str) -> str:
    """Append each name to `base` as one encoded segment, so that no id can select another route."""
    if invalid_names := {"", ".", ".."}.intersection(names):
        raise Invalid(f"{invalid_names.pop()!r} is not a valid name or id.")
    return "/".join([base, *(quote(str(name), safe="") for name in names)])


def read_json(response: httpx.Response) -> Any:
    """Decode a JSON response, or return None if the body is empty."""
    if content := response.read():
        if "json" not in response.headers.get("content-type", ""):
            raise parse_error_response(response)
        return msgspec.json.decode(content)
    return None


class Connection:
    """An authenticated HTTP connection pool for one server."""

    def __init__(self, url: str, key: str, *, timeout: float, retries: int, progress: bool) -> None:
        parsed_url = _parse_url(url)
        if not re.fullmatch(r"[ -~]+", key):  # httpx's own error message would quote the key
            raise Unauthorized(
                "Set SIMFUSE_KEY to a key. A new server has its admin key in "
                "simfuse-data/admin.key."
            )
        self.url = str(parsed_url).rstrip("/")
        self.timeout, self.retries, self.shows_progress = timeout, retries, progress
        self._http = httpx.Client(
            base_url=parsed_url,
            headers={"Authorization": f"Bearer {key}"},
            timeout=httpx.Timeout(timeout, connect=min(timeout, 10)),
            # Plain HTTP skips the slow loading of CAs. An empty context trusts no certificate.
            verify=parsed_url.scheme == "https" or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            trust_env=parsed_url.scheme == "https" or parsed_url.host not in LOOPBACK_HOSTS,
        )

    def close(self) -> None:
        """Close the pooled connections."""
        self._http.close()

    def get_json(self, path: str, params: QueryParams = None) -> Any:
        """Send a GET request and return the decoded response."""
        return self.request_json("GET", path, params)

    def request_json(
        self,
        method: str,
        path: str,
        params: QueryParams = None,
        body: Body | None = None,
        *,
        retryable: bool = True,
        label: str | None = None,
    ) -> Any:
        """Send a request and return the decoded response. A `label` enables a progress bar."""
        with show_progress(
            label or "", enabled=self.shows_progress and label is not None
        ) as report_progress:
            return self.send_request(
                method,
                path,
                params,
                body,
                read_response=read_json,
                retryable=retryable,
                report_progress=report_progress,
            )

    def iter_items(
        self, path: str, params: QueryParams = None, *, page_size: int = PAGE_SIZE
    ) -> Iterator[Any]:
        """Yield the items of a paginated list, fetching one page at a time."""
        page: dict[str, Any] = {"next": None}
        while True:
            page = self.get_json(
                path, {**(params or {}), "limit": page_size, "cursor": page["next"]}
            )
            yield from page["items"]
            if page["next"] is None:
                return

    def send_request[Result](
        self,
        method: str,
        path: str,
        params: QueryParams = None,
        body: Body | None = None,
        *,
        read_response: Callable[[httpx.Response], Result],
        retryable: bool = True,
        report_progress: ProgressCallback = lambda _: None,
    ) -> Result:
        """Send a request, retrying with exponential backoff, and return `read_response(response)`.

        A request that is not `retryable` is retried only if it certainly had no effect.
        """
        for attempt in range(self.retries + 1):
            backoff_seconds = INITIAL_BACKOFF_SECONDS * 2**attempt * random.uniform(0.5, 1)
            request = self._build_request(method, path, params, body, report_progress)
            try:
                with closing(self._http.send(request, stream=True)) as response:
                    if response.is_success:
                        return read_response(response)
                    response.read()
                error, status = parse_error_response(response), response.status_code
                should_retry = status == 429 or (retryable and status in GATEWAY_ERROR_STATUSES)
                if (retry_after := response.headers.get("retry-after", "")).isdecimal():
                    backoff_seconds += int(retry_after)
            except httpx.TransportError as transport_error:
                cause = str(transport_error).rstrip(".") or type(transport_error).__name__
                error = Unreachable(f"No response from {self.url}: {cause}.")
                # After a timeout the server may still be working, so a retry would add load.
                is_disconnect = not isinstance(transport_error, httpx.TimeoutException)
                should_retry = isinstance(transport_error, CONNECT_ERRORS) or (
                    retryable and is_disconnect
                )
            if not should_retry or attempt == self.retries:
                break
            time.sleep(min(backoff_seconds, MAX_BACKOFF_SECONDS))
        raise error

    def _build_request(
        self,
        method: str,
        path: str,
        params: QueryParams,
        body: Body | None,
        report_progress: ProgressCallback,
    ) -> httpx.Request:
        query = {
            name: _to_query_value(value)
            for name, value in (params or {}).items()
            if value is not None
        }
        if body is None:
            return self._http.build_request(method, path, params=query or None)
        size = body.size
        headers = {"Content-Type": body.media_type, "Content-Length": str(size)}
        content = body.iter_chunks(size, report_progress)
        return self._http.build_request(
            method, path, params=query or None, headers=headers, content=content
        )


def _parse_url(url: str) -> httpx.URL:
    try:
        parsed_url = httpx.URL(url)
    except httpx.InvalidURL:
        parsed_url = httpx.URL()
    if parsed_url.scheme not in ("http", "https") or not parsed_url.host or parsed_url.userinfo:
        raise Misconfigured("The server's URL (SIMFUSE_URL) must be like https://host:8000.")
    return parsed_url


def _to_query_value(value: Any) -> Any:
    return value if isinstance(value, str | int | float | list | tuple) else to_json_value(value)
