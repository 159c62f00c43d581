"""The demo cohort and the instructions that `simfuse serve --demo` prints."""

import shlex
import shutil
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import typer
import uvicorn

from simfuse.api.middleware.authentication import ADMIN_IDENTITY
from simfuse.services.auth import api_keys
from simfuse.services.auth.api_keys import get_admin_key
from simfuse.services.context import Context
from simfuse.services.demo import DATASET, FUSION, prepare_demo

LINK_LIFETIME = timedelta(hours=8)


def run_demo(context: Context, server: uvicorn.Server, url: str) -> None:
    """Wait until the server listens, then fuse the demo cohort and print how to access it."""
    while not server.started:
        if context.stopping.wait(0.05):
            return
    typer.echo("Fusing 1,598 synthetic patients. The first start also compiles the kernels.")
    prepare_demo(context)
    key = get_admin_key(context.settings)
    neighbors_url = f"{url}/v1/datasets/{DATASET}/fusions/{FUSION}/neighbors?object=P0001&k=3"
    typer.echo(f"\nThe console: {url}/#key={_create_link_key(context)}\n")
    typer.echo(shlex.join(["curl", "-H", f"Authorization: Bearer {key}", neighbors_url]) + "\n")
    typer.echo("For the command line and the Python client:")
    typer.echo(f"export SIMFUSE_URL={shlex.quote(url)} SIMFUSE_KEY={shlex.quote(key)}")
    program = "simfuse" if shutil.which("simfuse") else Path(sys.executable).with_name("simfuse")
    typer.echo(f"{shlex.quote(str(program))} neighbors {DATASET} P0001\n")


def _create_link_key(context: Context) -> str:
    """Create a key that expires, because the browser's history keeps the link."""
    key = api_keys.create_key(
        context,
        ADMIN_IDENTITY,
        name="demo console link",
        scope="write",
        datasets=None,
        expires_at=datetime.now(UTC) + LINK_LIFETIME,
        requests_per_second=None,
    )
    return str(key["key"])
