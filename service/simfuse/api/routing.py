"""Routing for /v1: access control, raw path values and rejection of unknown parameters."""

from collections.abc import Callable, Coroutine, Iterator
from typing import Annotated, Any, override
from urllib.parse import unquote

from fastapi import APIRouter, Depends, Request, Response
from fastapi.dependencies.models import Dependant
from fastapi.routing import APIRoute
from pydantic import BaseModel
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from simfuse.api import problems
from simfuse.api.middleware.access_control import AccessController
from simfuse.api.middleware.authentication import AccessRule
from simfuse.api.middleware.body_limits import BoundedRequest
from simfuse.errors import Invalid, SimfuseError
from simfuse.logs import log_failure
from simfuse.services.context import Context
from simfuse.store.error_mapping import CATCHABLE_EXCEPTIONS, translate_exception

DATASET_PATH = "/v1/datasets/{dataset}"


class RawPathMiddleware:
    """Middleware that routes on the undecoded path and handles uncaught exceptions.

    Routing before decoding lets an object id contain a slash.
    """

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Process one ASGI connection."""
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        scope["path"] = scope["raw_path"].decode(errors="replace")
        response_started = False

        async def track_and_send(message: Message) -> None:
            nonlocal response_started
            response_started = True
            await send(message)

        try:
            await self.app(scope, receive, track_and_send)
        except ClientDisconnect:
            pass  # there is no client to respond to, and the upload has stored nothing
        except CATCHABLE_EXCEPTIONS as error:
            log_failure("request failed", error)
            internal_error = SimfuseError(
                "Internal server error. The server's log has the traceback."
            )
            # Otherwise the connection is closed, which tells the client that the body is truncated.
            if not response_started:
                await problems.build_problem_response(translate_exception(error) or internal_error)(
                    scope, receive, send
                )


class GuardedRoute(APIRoute):
    """A route with access control, body limits, a memory scope and strict query parameters."""

    @override
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        known_parameters = set(_iterate_query_names(self.dependant))
        access_rule = AccessRule.from_route(min(self.methods or ()), self.path)
        takes_json = self.body_field is not None

        async def validate_and_handle(request: Request) -> Response:
            if unknown := sorted(request.query_params.keys() - known_parameters):
                raise Invalid(
                    f"Unknown query parameter {unknown[0]!r}. "
                    f"This request takes: {', '.join(sorted(known_parameters)) or 'none'}."
                )
            context: Context = request.app.state.context
            request = BoundedRequest(request, context.settings, takes_json=takes_json)
            with context.memory.open_scope():
                if takes_json and await request.body():
                    await request.json()  # FastAPI would turn limit errors into a bare 400
                response = await handle(request)
            if response.status_code == 204:  # FastAPI sets a JSON media type even with no body
                del response.headers["content-type"]
            return response

        async def authorize_and_handle(request: Request) -> Response:
            request.scope["path_params"] = {
                name: unquote(value) for name, value in request.path_params.items()
            }
            access_controller: AccessController = request.app.state.access_controller
            return await access_controller.serve(
                request, access_rule, self.name, lambda: validate_and_handle(request)
            )

        return authorize_and_handle


def create_guarded_router(prefix: str, *, tag: str) -> APIRouter:
    """Return a router of `GuardedRoute`s under `prefix`, with the OpenAPI tag `tag`."""
    return APIRouter(
        prefix=prefix,
        tags=[tag],
        route_class=GuardedRoute,
        responses=problems.CLIENT_ERROR_RESPONSES,
    )


def _iterate_query_names(dependant: Dependant) -> Iterator[str]:
    for parameter in dependant.query_params:
        annotation = parameter.field_info.annotation
        if isinstance(annotation, type) and issubclass(annotation, BaseModel):
            yield from (field.alias or name for name, field in annotation.model_fields.items())
        else:
            yield parameter.alias
    for dependency in dependant.dependencies:
        yield from _iterate_query_names(dependency)


async def _get_context(request: Request) -> Context:
    context: Context = request.app.state.context
    return context


AppContext = Annotated[Context, Depends(_get_context)]
