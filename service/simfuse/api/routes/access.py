"""API keys and the audit trail."""

from datetime import datetime
from typing import Annotated

from fastapi import Body, Query
from pydantic import AwareDatetime, BaseModel, Field

from simfuse.api.middleware.authentication import Caller
from simfuse.api.responses import Cursor, JsonResponse, Limit, Page
from simfuse.api.routing import AppContext, create_guarded_router
from simfuse.core.utils.base_model import Model
from simfuse.services.audit import search as audit
from simfuse.services.auth import api_keys
from simfuse.store.control.audit import Access
from simfuse.store.control.keys import Scope

router = create_guarded_router("/v1", tag="access")

Name = Annotated[str, Field(min_length=1, max_length=200, pattern=r"^[^\x00]*$")]
CREATOR_DESCRIPTION = "The creator: a key's id, `admin` or `oidc:SUBJECT`"


class KeyRequest(Model):
    """The properties of a new API key."""

    name: Name
    scope: Scope
    datasets: list[Name] | None = Field(
        default=None, min_length=1, max_length=1000, description="Null grants all datasets"
    )
    expires_at: AwareDatetime | None = None
    requests_per_second: float | None = Field(default=None, gt=0)


class Identity(BaseModel):
    """A caller's scope and datasets. `datasets` is null if it may access all."""

    id: str
    name: str
    scope: Scope
    datasets: list[str] | None


class KeyView(Identity):
    """An API key, without its secret."""

    requests_per_second: float | None
    expires_at: datetime | None
    created_at: datetime
    created_by: str | None = Field(
        description=f"{CREATOR_DESCRIPTION}. Null if it was not recorded"
    )


class NewKey(KeyView):
    """A new API key, with its secret."""

    key: str = Field(description="The secret, which is returned only once")


class RevokedKeys(BaseModel):
    """The keys that a request revoked."""

    revoked: list[str] = Field(description="The ids of the keys, descendants included")


class AuditEntry(BaseModel):
    """The audit record of one request."""

    id: str
    at: datetime
    key: str | None = Field(description="Null if the request had no valid key")
    key_name: str | None
    access: Access
    action: str = Field(description="The operation's id in this document")
    dataset: str | None
    target: str | None = Field(description="The resource, element, ref or key")
    objects: list[str] = Field(description="The first 100 ids of the accessed objects")
    object_count: int
    status: int
    request: str | None = Field(description="As in `X-Request-Id` and the log")
    address: str | None


@router.get("/me", name="identify")
async def get_identity(caller: Caller) -> Identity:
    """Get the scope and datasets of the request's key or token."""
    return Identity(**vars(caller))


@router.post("/keys", status_code=201, response_model=NewKey)
def create_key(
    context: AppContext,
    caller: Caller,
    request: Annotated[KeyRequest, Body(examples=[{"name": "ward-app", "scope": "read"}])],
) -> JsonResponse:
    """Create a key that expires no later than the caller's key or token.

    Only a hash of its secret is stored.
    """
    return JsonResponse(api_keys.create_key(context, caller, **dict(request)), 201)


@router.get("/keys", response_model=Page[KeyView])
def list_keys(
    context: AppContext, caller: Caller, limit: Limit = 100, cursor: Cursor = None
) -> JsonResponse:
    """List the keys that have not been revoked, oldest first."""
    return JsonResponse(api_keys.list_keys(context, caller, limit=limit, cursor=cursor))


@router.delete("/keys")
def revoke_keys(
    context: AppContext,
    caller: Caller,
    created_by: Annotated[Name, Query(description=CREATOR_DESCRIPTION)],
) -> RevokedKeys:
    """Revoke every key of one creator, with its descendants. The creator itself stays valid."""
    return RevokedKeys(revoked=api_keys.revoke_keys_created_by(context, caller, created_by))


@router.delete("/keys/{key_id}", status_code=204)
def revoke_key(context: AppContext, caller: Caller, key_id: str) -> None:
    """Revoke a key and all its descendants. Every server rejects their next request."""
    api_keys.revoke_key(context, caller, key_id)


@router.get("/audit", response_model=Page[AuditEntry])
def search_audit(
    context: AppContext, caller: Caller, search: Annotated[audit.AuditSearch, Query()]
) -> JsonResponse:
    """Search the audit trail, newest first. It includes rejected requests."""
    return JsonResponse(audit.search_audit_trail(context, caller, search))
