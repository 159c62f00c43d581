"""The FastAPI application."""

from importlib import import_module
from importlib.metadata import version
from pkgutil import iter_modules
from typing import Any

from fastapi import FastAPI
from prometheus_client import CollectorRegistry, ProcessCollector

from simfuse.api import problems, routes
from simfuse.api.dependencies import WriterPool
from simfuse.api.middleware.access_control import AccessController
from simfuse.api.middleware.observability import ObservabilityMiddleware
from simfuse.api.openapi import finalize_document
from simfuse.api.routing import RawPathMiddleware
from simfuse.services.context import Context


class Application(FastAPI):
    """A FastAPI application whose OpenAPI document is post-processed."""

    def openapi(self) -> dict[str, Any]:
        """Return the OpenAPI document, which is built on the first call."""
        if self.openapi_schema is None:
            self.openapi_schema = finalize_document(super().openapi())
        return self.openapi_schema


def build_routed_app() -> FastAPI:
    """Return an application with routes but no context, which suffices to generate OpenAPI."""
    app = Application(
        title="simfuse",
        version=version("simfuse"),
        summary="How alike two complex objects are, and how certain that is",
        docs_url=None,  # routes/console.py serves /docs without a CDN
        redoc_url=None,
        redirect_slashes=False,
        # Under OTEL_* settings FastAPI would export paths and errors, which contain object ids.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        generate_unique_id_function=lambda route: route.name,
    )
    for module in iter_modules(routes.__path__):
        app.include_router(import_module(f"{routes.__name__}.{module.name}").router)
    return app


def create_app(context: Context) -> FastAPI:
    """Return the application that serves `context`, with its middleware and error handlers."""
    app = build_routed_app()
    app.state.context = context
    app.state.writers = WriterPool(max(2, context.settings.database_connections // 3))
    app.state.access_controller = AccessController(context)
    app.state.metrics = CollectorRegistry()
    ProcessCollector(registry=app.state.metrics)
    app.add_middleware(RawPathMiddleware)
    app.add_middleware(ObservabilityMiddleware, registry=app.state.metrics)
    problems.register_exception_handlers(app)
    return app
