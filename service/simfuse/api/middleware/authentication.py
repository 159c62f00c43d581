"""Authentication of callers, and the scope that each route requires."""

from dataclasses import dataclass
from hmac import compare_digest
from typing import Annotated, Self, get_args

from fastapi import Depends, Request
from fastapi.concurrency import run_in_threadpool

from simfuse.errors import Forbidden, Unauthorized
from simfuse.services.auth import api_keys
from simfuse.services.auth.api_keys import get_admin_key
from simfuse.services.context import Context
from simfuse.store.control.audit import Access
from simfuse.store.control.keys import ADMIN_KEY_ID, Key, Scope
lazy from simfuse.services.auth.oidc import TokenVerifier

ADMIN_IDENTITY = Key(id=ADMIN_KEY_ID, name="admin", scope="admin")
SCOPES: tuple[Scope, ...] = get_args(Scope)  # each includes those before it
# These routes use POST because they need a body. They store nothing.
READ_ONLY_POST_SUFFIXES = ("/query", "/distances", "/assign", "/predict", "/evaluate")


@dataclass(frozen=True)
class AccessRule:
    """The scope that a route requires, and the access type of its audit entries."""

    scope: Scope
    access: Access

    @classmethod
    def from_route(cls, method: str, path: str) -> Self:
        """Derive the rule from the method and path template, so that every new route has one."""
        if path.startswith(("/v1/keys", "/v1/audit")):
            return cls("admin", "admin")
        if method == "GET" or (method == "POST" and path.endswith(READ_ONLY_POST_SUFFIXES)):
            return cls("read", "read")
        if method == "DELETE" and "/erasures/" in path:
            return cls("admin", "admin")
        if method == "DELETE" and path.endswith("/{dataset}"):
            return cls("admin", "erase")
        is_erasure = method == "DELETE" and path.split("/")[-2] == "objects"
        return cls("write", "erase" if is_erasure else "write")

    def authorize(self, key: Key, dataset: str | None) -> None:
        """Raise `Forbidden` unless `key` has the scope and may access `dataset`.

        The dataset is not looked up, so the response does not reveal whether it exists.
        """
        if dataset is not None and key.datasets == []:
            raise Forbidden(
                "The token grants no dataset. The claim that SIMFUSE_OIDC_DATASETS_CLAIM names "
                "must list dataset names, or `*` for all."
            )
        if dataset is not None and not key.can_access(dataset):
            raise Forbidden("This key is restricted to other datasets.")
        if SCOPES.index(key.scope) < SCOPES.index(self.scope):
            raise Forbidden(
                f"This request needs the scope {self.scope!r}, but the key has {key.scope!r}."
            )


class Authenticator:
    """A resolver of bearer credentials: the admin key, API keys and OIDC tokens."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._admin_key = get_admin_key(context.settings).encode()
        self._issuer = None
        if context.settings.oidc_issuer is not None:
            self._issuer = TokenVerifier(context.settings)

    async def authenticate(self, request: Request) -> Key:
        """Return the key of the request's credential, or raise `Unauthorized`."""
        scheme, _, secret = request.headers.get("authorization", "").partition(" ")
        key = await self._resolve_secret(secret.strip()) if scheme.lower() == "bearer" else None
        if key is None:
            raise Unauthorized("Send a valid key as `Authorization: Bearer KEY`.")
        return key

    async def _resolve_secret(self, secret: str) -> Key | None:
        if compare_digest(secret.encode(), self._admin_key):
            return ADMIN_IDENTITY
        if not secret.startswith(api_keys.KEY_PREFIX):
            return (
                await run_in_threadpool(self._issuer.authenticate_token, secret)
                if self._issuer
                else None
            )
        if self._context.database.control.is_embedded:  # faster than a thread pool round trip
            return api_keys.find_valid_key(self._context, secret)
        return await run_in_threadpool(api_keys.find_valid_key, self._context, secret)


async def _get_caller(request: Request) -> Key:
    key: Key = request.state.key
    return key


Caller = Annotated[Key, Depends(_get_caller)]
