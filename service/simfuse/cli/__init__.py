"""The `simfuse` command. Heavy imports are lazy, so that `--help` starts quickly."""

import typer

from simfuse.cli import analyses, datasets, fusions, keys, results, server

app = typer.Typer(
    help="Compute how similar complex objects are, and how certain that similarity is.",
    epilog="SIMFUSE_URL and SIMFUSE_KEY set the server's URL and the API key.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # loading rich would double the run time of `--help`
)
for commands in (datasets.commands, fusions.commands, analyses.commands, server.commands):
    app.add_typer(commands)
app.add_typer(keys.commands, name="keys")
app.add_typer(results.commands, name="results")
