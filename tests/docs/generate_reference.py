"""Print docs/reference.md, which is built from the signatures and docstrings of the public API."""

import inspect
import re
import textwrap
from annotationlib import Format
from typing import is_typeddict

from simfuse import client, core, errors
from simfuse.client import options
from simfuse.client.dataset import Report

LINE_WIDTH = 100
CLIENT_CLASS_ORDER = ["Client", "Dataset", "Resource", "Fusion"]  # the others follow by name
INTRODUCTION = """\
# Python reference

This page is generated from the docstrings by `make reference`. See
[Python and the command line](client.md) for an introduction with examples.

| Type in a signature | Meaning |
|---|---|
| `File` | A path or bytes |
| `Data` | A `File`, a pandas or polars frame, a 2-D array, or `{id: {element: value}}` |
| `Frame` | A polars frame, a pandas frame or a list of records, as set by `Client(frames=...)` |
| `Record` | A dictionary with the fields of the [API's](api.md) JSON response |
| `Report`, `...Options`, `...Spec` and similar | A dictionary with [these keys](#keys) |"""
KEYS_INTRODUCTION = """\
## Keys

These types list the keyword arguments that a method accepts, and the fields of a `Report`. Each key
is the API's parameter or field of the same name, which the server describes at `/docs`."""


def wrap_text(text, indent="", bullet=""):
    return textwrap.fill(
        " ".join(text.split()),
        LINE_WIDTH,
        initial_indent=indent + bullet,
        subsequent_indent=indent + " " * len(bullet),
        break_long_words=False,
        break_on_hyphens=False,
    )


def format_docstring(definition, indent=""):
    """Convert a docstring to Markdown. Each entry of a section such as `Args:` becomes a bullet."""
    assert definition.__doc__, f"{definition!r} has no docstring"
    paragraphs, bullets = [], []
    for block in inspect.cleandoc(definition.__doc__).split("\n\n"):
        title, _, body = block.partition(":\n")
        if title == "Returns":
            bullets.append(f"Returns: {body}")
        elif title in ("Args", "Attributes", "Raises"):
            prefix = {"Args": "", "Attributes": "Attribute ", "Raises": "Raises "}[title]
            entries = re.split(r"\n(?=\S)", textwrap.dedent(body))
            bullets += [prefix + re.sub(r"^(\S+):", r"`\1`:", entry) for entry in entries]
        else:
            paragraphs.append(wrap_text(block, indent))
    if bullets:
        paragraphs.append("\n".join(wrap_text(text, indent, "- ") for text in bullets))
    return "\n\n".join(paragraphs)


def format_signature(name, function):
    signature = inspect.signature(function, annotation_format=Format.STRING)
    text = signature.format(quote_annotation_strings=False)
    text = re.sub(r"^\((self|cls)(, )?", "(", text)
    text = re.sub(r"Unpack\[([\w.]+)\]", r"\1", text)
    return name + text.replace("options.", "").replace("[Frame]", "")


def format_member(name, member):
    function = member.__func__ if isinstance(member, classmethod) else member
    title = name if isinstance(member, property) else format_signature(name, function)
    return f"- **`{title}`**\n\n{format_docstring(function, '  ')}"


def list_public_members(class_):
    """Return the methods and properties that the class itself defines, by name."""
    return {
        name: inspect.unwrap(member) if inspect.isfunction(member) else member
        for name, member in vars(class_).items()
        if not name.startswith("_")
        and (inspect.isfunction(member) or isinstance(member, property | classmethod))
    }


def format_definition(definition):
    name = definition.__name__
    parts = [f"### {name}"]
    if inspect.isfunction(definition):
        parts.append(f"**`{format_signature(name, definition)}`**")
    elif definition in (client.Client, core.FusedDistance):  # users construct only these
        parts.append(
            f"**`{format_signature(name, definition.__init__).removesuffix(' -> None')}`**"
        )
    parts.append(format_docstring(definition))
    if inspect.isclass(definition):
        if definition.__base__ is client.Resource:
            parts.append("It also has the members of [`Resource`](#resource).")
        parts += [format_member(*item) for item in list_public_members(definition).items()]
    return "\n\n".join(parts)


def list_error_types():
    """Return every public exception class, including the client's own."""
    return [
        value
        for value in (*vars(errors).values(), client.Unreachable)
        if inspect.isclass(value) and issubclass(value, errors.SimfuseError)
    ]


def format_keys():
    typed_dicts = [
        value for name, value in vars(options).items() if is_typeddict(value) and name[0] != "_"
    ]
    lines = ["| Type | Purpose | Keys |", "|---|---|---|"]
    for typed_dict in (*typed_dicts, Report):
        keys = ", ".join(f"`{key}`" for key in typed_dict.__annotations__)
        lines.append(f"| `{typed_dict.__name__}` | {typed_dict.__doc__} | {keys} |")
    return "\n".join(lines)


def format_errors():
    lines = ["| Exception | Base classes | Raised when |", "|---|---|---|"]
    for error_type in list_error_types():
        if error_type.__module__ == errors.__name__ and error_type is not errors.SimfuseError:
            bases = ", ".join(f"`{base.__name__}`" for base in error_type.__bases__)
            lines.append(f"| `{error_type.__name__}` | {bases} | {error_type.__doc__} |")
    return "\n".join(lines)


def build_reference():
    """Return the text of docs/reference.md."""
    client_names = dict.fromkeys([*CLIENT_CLASS_ORDER, *client.__all__])
    sections = [
        INTRODUCTION,
        "## simfuse.client",
        "`Client` can also be imported from `simfuse`.",
        *(format_definition(getattr(client, name)) for name in client_names),
        KEYS_INTRODUCTION,
        format_keys(),
        "## simfuse.core",
        "These run in memory, [without a server](client.md#without-a-server).",
        *(format_definition(getattr(core, name)) for name in reversed(core.__all__)),
        "## simfuse.errors",
        format_definition(errors.SimfuseError),
        "### Subclasses",
        "[Errors](errors.md) gives the `code` and the HTTP `status` of each class.",
        format_errors(),
    ]
    return "\n\n".join(sections) + "\n"


if __name__ == "__main__":
    print(build_reference(), end="")
