"""The web console and the API reference, as static files that load nothing from other hosts."""

from importlib.resources import files
from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse
from starlette.exceptions import HTTPException

# Explicit, because the system's MIME table may map scripts to text/plain.
MEDIA_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
}
_SAME_ORIGIN_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
# With no trusted type allowed, the browser refuses to parse any string as markup.
CONSOLE_POLICY = (
    f"{_SAME_ORIGIN_POLICY}; img-src 'self' blob:; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
DOCS_POLICY = f"{_SAME_ORIGIN_POLICY}; img-src 'self' blob: data:"

CONSOLE_DIRECTORY = Path(str(files("simfuse") / "console"))
SWAGGER_DIRECTORY = Path(str(files("fastapi_swagger") / "resources"))
ASSETS = {
    path.relative_to(directory).as_posix(): path
    for directory in (SWAGGER_DIRECTORY, CONSOLE_DIRECTORY)
    for path in directory.rglob("*")
    if path.suffix in MEDIA_TYPES and path.suffix != ".html"
}

router = APIRouter(include_in_schema=False)


@router.get("/")
def get_console_page(request: Request) -> Response:
    """Return the console's HTML page."""
    return _serve_file(request, CONSOLE_DIRECTORY / "index.html", CONSOLE_POLICY)


@router.get("/docs")
def get_docs_page(request: Request) -> Response:
    """Return the HTML page of the API reference."""
    return _serve_file(request, CONSOLE_DIRECTORY / "docs.html", DOCS_POLICY)


@router.get("/console/{name:path}")
def get_console_asset(request: Request, name: str) -> Response:
    """Return a script, style sheet or image of the console or the API reference."""
    if name not in ASSETS:
        raise HTTPException(404)
    return _serve_file(request, ASSETS[name], CONSOLE_POLICY)


def _serve_file(request: Request, path: Path, policy: str) -> Response:
    headers = {
        "Content-Security-Policy": policy,
        "Cache-Control": "no-cache",  # so that an upgrade never mixes old scripts with new
        "Referrer-Policy": "no-referrer",
        "X-Content-Type-Options": "nosniff",
    }
    response = FileResponse(path, 200, headers, MEDIA_TYPES[path.suffix], stat_result=path.stat())
    is_unchanged = request.headers.get("if-none-match") == response.headers["etag"]
    return Response(status_code=304, headers=headers) if is_unchanged else response
