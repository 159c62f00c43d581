"""Options that several commands share, and their conversion to parameters and specs."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

# Not `current`, so that an experiment does not move the name that an integration reads.
DEFAULT_FUSION = "default"


def make_option(*names: str, help: str, metavar: str | None = None) -> Any:
    """Return a Typer option whose default is not shown in the help."""
    return typer.Option(*names, help=help, metavar=metavar, show_default=False)


DatasetName = Annotated[str, typer.Argument(metavar="DATASET", help="The dataset's name.")]
Url = Annotated[
    str | None, make_option(help="The server's URL. Overrides SIMFUSE_URL.", metavar="URL")
]
AsJson = Annotated[bool, make_option("--json", help="Print JSON, for scripts.")]
NoWait = Annotated[bool, make_option("--no-wait", help="Start the job without waiting for it.")]
Name = Annotated[str | None, make_option(help="A name to assign to the result.", metavar="NAME")]
FusionName = Annotated[
    str | None,
    make_option(
        help=f"The fusion's name or id. Default: `{DEFAULT_FUSION}`, or else the newest.",
        metavar="NAME",
    ),
]
Spec = Annotated[
    str | None,
    make_option(help="Additional fields of the spec, as JSON or as @FILE.", metavar="JSON"),
]
Table = Annotated[
    str | None,
    make_option(help="Read the file as a wide table of this element.", metavar="ELEMENT"),
]
IdColumn = Annotated[str | None, make_option(help="With --table: the id column.", metavar="COLUMN")]
Params = Annotated[
    list[str] | None,
    make_option(
        "--param",
        "-p",
        help="Any other parameter of an upload, as in -p sheet=Labs.",
        metavar="NAME=VALUE",
    ),
]


def omit_unset(**values: Any) -> dict[str, Any]:
    """Drop the options that are None or false, so that the server's defaults apply."""
    return {
        name: value for name, value in values.items() if value is not None and value is not False
    }


def parse_params(assignments: list[str] | None, **values: Any) -> dict[str, Any]:
    """Parse the NAME=VALUE `assignments` of `--param`. `values` override them."""
    params: dict[str, Any] = {}
    for text in assignments or ():
        name, separator, value = text.partition("=")
        if not separator or name in ("self", "data", "k"):
            raise typer.BadParameter(
                f"Expected an upload parameter as NAME=VALUE, got {text!r}.", param_hint="-p"
            )
        params.setdefault(name, []).append(value)
    return params | omit_unset(**values)


def parse_new_object_params(
    new_file: Path | None, assignments: list[str] | None, **values: Any
) -> dict[str, Any]:
    """Return the upload parameters for the file of `--new`, which must be given if they are."""
    params = parse_params(assignments, **values)
    if params and new_file is None:
        raise typer.BadParameter("--table, --id and -p require --new FILE.")
    return params


def parse_spec(text: str | None, **values: Any) -> dict[str, Any]:
    """Parse the JSON or @FILE of `--spec`, and merge the dedicated options in `values` into it."""
    try:
        spec = json.loads(Path(text[1:]).read_bytes() if text and text[0] == "@" else text or "{}")
    except (OSError, ValueError, RecursionError) as error:
        raise typer.BadParameter(str(error), param_hint="--spec") from None
    if not isinstance(spec, dict) or spec.keys() & {"self", "wait"}:
        raise typer.BadParameter(
            "Expected a JSON object of the spec's fields.", param_hint="--spec"
        )
    for name, value in omit_unset(**values).items():
        should_merge = isinstance(value, dict) and isinstance(spec.get(name), dict)
        spec[name] = spec[name] | value if should_merge else value
    return spec


def resolve_input_file(path: Path) -> Path | bytes:
    """Return `path`, or the content of standard input if it is `-`."""
    return sys.stdin.buffer.read() if str(path) == "-" else path
