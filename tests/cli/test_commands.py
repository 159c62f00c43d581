"""The commands that call a server."""

import csv
import json
import socket
from pathlib import Path
from uuid import uuid4

import numpy as np
import pytest
from typer.testing import CliRunner

from simfuse import Client
from simfuse.cli import app
from simfuse.cli.output import print_table
from tests.support.api_requests import assert_success, fetch_matrix
from tests.support.servers import ADMIN_KEY

SPECIAL_IDS = ["=cmd|' /C calc'!A0", "[red]x[/red] :smile:", "a\u202eb", "007"]
IDS = [*SPECIAL_IDS, *(f"p{number}" for number in range(26))]
TABLE = "id,age,site,outcome\n" + "".join(
    f"{id_},{30 + n + 40 * (n % 2)},{'NS'[n % 2]},{['well', 'ill'][n % 2]}\n"
    for n, id_ in enumerate(IDS)
)
WIDE_OPTIONS = ("--table", "HIS", "--id", "id")
TREE_ARGUMENTS = ("outcome", "--method", "tree", "--folds", "3")
NEW_PATIENT = "id,age,site\nn,90,S\n"
BAD_TABLE = "id,age\nx,old\ny,young\nz,40\n"


def make_unique_name():
    return f"cli-{uuid4().hex[:12]}"


@pytest.fixture(scope="module")
def fused_dataset(api):
    """The name of a shared dataset with the fusion `default`. Tests must not change its data."""
    name = make_unique_name()
    with Client(str(api.base_url), ADMIN_KEY) as client:
        dataset = client.dataset(name, create=True)
        dataset.load_table(TABLE.encode(), "HIS", id="id", label="outcome")
        dataset.fuse("default")
    return name


@pytest.fixture
def run_cli(api, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments, status=0, key=ADMIN_KEY, input=None):
        environment = {"SIMFUSE_URL": str(api.base_url), "SIMFUSE_KEY": key}
        invocation = CliRunner().invoke(app, arguments, input, environment, catch_exceptions=False)
        assert invocation.exit_code == status, invocation.output
        return (
            json.loads(invocation.stdout or invocation.stderr)
            if "--json" in arguments
            else invocation
        )

    return run_command


@pytest.fixture
def loaded_dataset(run_cli):
    """The name of a new dataset that contains `TABLE`."""
    name = make_unique_name()
    output = run_cli("load", name, "-", *WIDE_OPTIONS, "--label", "outcome", input=TABLE).stdout
    assert "30 rows read, 90 new values stored" in output
    return name


def test_neighbors_without_fusion_suggests_fuse(run_cli, loaded_dataset):
    assert "simfuse fuse" in run_cli("neighbors", loaded_dataset, "p0", status=5).stderr


def test_fuse_sends_weights(api, run_cli, loaded_dataset):
    assert "Fused 30 objects" in run_cli("fuse", loaded_dataset, "--weight", "HIS=2").stdout
    fusion = assert_success(api.get(f"/v1/datasets/{loaded_dataset}/fusions/default"))
    assert fusion["spec"]["weights"] == {"HIS": 2}


def test_neighbors_match_api(api, run_cli, fused_dataset):
    url = f"/v1/datasets/{fused_dataset}/fusions/default/neighbors"
    expected = assert_success(api.get(url, params={"object": "007", "k": 3}))["neighbors"]
    assert run_cli("neighbors", fused_dataset, "007", "-k", "3", "--json") == expected
    line = run_cli("neighbors", fused_dataset, "007", "--explain").stdout.splitlines()[1]
    assert line.removeprefix(expected[0]["id"]).split()[0] == f"{expected[0]['expected']:.3f}"


def test_neighbors_of_new_object(run_cli, fused_dataset):
    rows = run_cli(
        "neighbors",
        fused_dataset,
        "--new",
        "-",
        *WIDE_OPTIONS,
        "--json",
        input="id,age,site\nn,34,N\n",
    )
    assert (rows[0]["query"], rows[0]["id"], rows[0]["fm"]) == ("n", "p0", 0)


def test_wide_table_without_option_suggests_table(run_cli, fused_dataset):
    for command in (["neighbors", fused_dataset, "--new", "-"], ["load", fused_dataset, "-"]):
        assert "add --table" in run_cli(*command, input=TABLE, status=3).stderr


def test_layout_error_suggests_its_parameter(run_cli, fused_dataset):
    arguments = ("load", fused_dataset, "-", "--table", "HIS", "--time", "age")
    assert "add -p id=VALUE" in run_cli(*arguments, input=TABLE, status=3).stderr


def test_export_writes_matrix_and_ids(api, run_cli, fused_dataset):
    run_cli("export", fused_dataset, "m.npy")
    expected = fetch_matrix(api, f"/v1/datasets/{fused_dataset}/fusions/default", "expected")
    np.testing.assert_array_equal(np.load("m.npy"), expected)
    assert json.loads(Path("m.ids.json").read_text()) == sorted(IDS)


def test_datasets_lists_names_and_elements(run_cli, fused_dataset):
    assert fused_dataset in run_cli("datasets").stdout
    assert "structured" in run_cli("datasets", fused_dataset).stdout


def test_newest_fusion_is_used_without_default(run_cli, loaded_dataset):
    fusion_id = run_cli("fuse", loaded_dataset, "--name", "current", "--json")["id"]
    assert run_cli("export", loaded_dataset, "m.csv", "--json")["fusion"] == fusion_id


def test_fuse_without_name_keeps_other_names(api, run_cli, loaded_dataset):
    fusion_id = run_cli("fuse", loaded_dataset, "--name", "current", "--json")["id"]
    assert (
        run_cli("fuse", loaded_dataset, "--spec", '{"preset": "paper"}', "--json")["spec"]["scale"]
        == "max"
    )
    assert (
        assert_success(api.get(f"/v1/datasets/{loaded_dataset}/fusions/current"))["id"] == fusion_id
    )


def test_stale_fusion_warns(run_cli, loaded_dataset):
    run_cli("fuse", loaded_dataset)
    run_cli("load", loaded_dataset, "-", *WIDE_OPTIONS, input="id,age\nlate,50\n")
    assert "data have changed" in run_cli("neighbors", loaded_dataset, "p0").stderr


def test_options_merge_into_spec(run_cli, loaded_dataset):
    run_cli(
        "load", loaded_dataset, "-", input="object,element,field,value\np0,PSA,1,4\np1,PSA,2,5\n"
    )
    spec = '{"time": {"from": 1, "to": 3}, "weights": {"PSA": 3}}'
    merged_spec = run_cli(
        "fuse", loaded_dataset, "--spec", spec, "--to", "9", "--weight", "HIS=2", "--json"
    )["spec"]
    assert (merged_spec["time"]["from"], merged_spec["time"]["to"]) == (1, 9)
    assert merged_spec["weights"] == {"HIS": 2, "PSA": 3}


def test_cluster_prints_scores_and_writes_csv(run_cli, fused_dataset):
    output = run_cli(
        "cluster", fused_dataset, "-k", "2", "--compare-with", "outcome", "-o", "c.csv"
    ).stdout
    assert "2 clusters of 30 objects" in output
    assert "nmi 1.000" in output
    with Path("c.csv").open() as file:
        assert {row["id"] for row in csv.DictReader(file)} == {f"'{SPECIAL_IDS[0]}", *IDS[1:]}


def test_classify_prints_scores_and_importance(run_cli, fused_dataset):
    output = run_cli("classify", fused_dataset, *TREE_ARGUMENTS).stdout
    assert "accuracy 1.000" in output
    assert "Most used" in output


def test_classify_omits_importance_of_equal_weights(run_cli, fused_dataset):
    assert (
        "Most used" not in run_cli("classify", fused_dataset, "outcome", "--method", "knn").stdout
    )


def test_classify_uses_default_fusion(run_cli, fused_dataset):
    assert run_cli("classify", fused_dataset, "outcome", "--method", "knn", "--json")["spec"][
        "fusion"
    ]


def test_classify_predicts_new_objects(run_cli, fused_dataset):
    output = run_cli(
        "classify", fused_dataset, *TREE_ARGUMENTS, "--new", "-", *WIDE_OPTIONS, input=NEW_PATIENT
    ).stdout
    assert output.splitlines()[1].split()[:2] == ["n", "ill"]


def test_prediction_csv_matches_json(run_cli, fused_dataset):
    arguments = (
        "classify",
        fused_dataset,
        *TREE_ARGUMENTS,
        "--new",
        "-",
        *WIDE_OPTIONS,
        "-o",
        "n.csv",
        "--json",
    )
    (prediction,) = run_cli(*arguments, input=NEW_PATIENT)
    (csv_row,) = csv.DictReader(Path("n.csv").read_text().splitlines())
    assert float(csv_row["probabilities.ill"]) == prediction["probabilities"]["ill"]


def test_classify_shows_support(run_cli, fused_dataset):
    arguments = ("classify", fused_dataset, *TREE_ARGUMENTS, "--new", "-", *WIDE_OPTIONS)
    output = run_cli(*arguments, input="id,age,site\nn,500,S\n").stdout
    row = dict(zip(*map(str.split, output.splitlines()), strict=True))
    assert row["supported"] == "no"
    assert row["out_of_range"].endswith(".age")


def test_classify_sends_ignore_and_retrospective(run_cli, loaded_dataset):
    tree = ("classify", loaded_dataset, "outcome", "--method", "tree", "--folds", "0", "--json")
    spec = run_cli(*tree, "--ignore", "site", "--retrospective")["spec"]
    assert (spec["ignore"], spec["retrospective"]) == (["site"], True)


def test_output_escapes_control_characters(run_cli, fused_dataset):
    output = run_cli("neighbors", fused_dataset, "p0", "-k", "30").stdout
    assert SPECIAL_IDS[1] in output
    assert "a\\u202eb" in output
    assert "\x1b" not in run_cli("neighbors", fused_dataset, "\x1b]0;x\x07", status=5).stderr


def test_table_aligns_escaped_and_wide_characters(capsys):
    print_table([{"id": "\x1b[2J\nforged", "n": 1}, {"id": "漢字", "n": 22}])
    assert capsys.readouterr().out.splitlines()[1:] == [
        "\\x1b[2J\\nforged   1",
        "漢字" + " " * 13 + "22",
    ]


def test_load_lists_bad_rows(run_cli, fused_dataset):
    output = run_cli("load", fused_dataset, "-", *WIDE_OPTIONS, input=BAD_TABLE, status=3).stderr
    assert "Row 2" in output
    assert "Row 3" in output
    assert "-p on_error=" in output


def test_json_option_prints_problem(run_cli, fused_dataset):
    assert (
        run_cli("load", fused_dataset, "-", *WIDE_OPTIONS, "--json", input=BAD_TABLE, status=3)[
            "code"
        ]
        == "bad_rows"
    )


@pytest.mark.parametrize("option", [["--dry-run"], ["-p", "dry_run=true"]], ids=" ".join)
def test_dry_run_stores_nothing(run_cli, fused_dataset, option):
    output = run_cli(
        "load", fused_dataset, "-", *WIDE_OPTIONS, "--on-error", "skip", *option, input=BAD_TABLE
    ).stdout
    assert "1 new value would be stored, 2 rejected" in output
    assert run_cli("datasets", fused_dataset, "--json")["objects"] == 30


def test_declare_prints_field_kinds(run_cli, loaded_dataset):
    spec = '{"fields": {"site": {"kind": "ordinal", "levels": ["N", "S"]}}}'
    assert (
        "ordinal" in run_cli("declare", loaded_dataset, "HIS", "structured", "--spec", spec).stdout
    )


def test_declare_deletes_invalid_values_only_on_request(run_cli, loaded_dataset):
    arguments = ("declare", loaded_dataset, "HIS", "structured", "--spec", '{"bounds": [0, 60]}')
    assert "-p on_error=" in run_cli(*arguments, status=3).stderr
    assert run_cli(*arguments, "-p", "on_error=skip", "--json")["removed"]["rejected"] == 15


def test_findings_show_examples(run_cli, loaded_dataset):
    run_cli("load", loaded_dataset, "-", *WIDE_OPTIONS, input="id,age,site\ntypo,5700,n\n")
    output = run_cli("datasets", loaded_dataset).stdout
    assert "5700 in typo" in output
    assert "['N', 'n']" in output


def test_keys_are_listed_and_revoked_by_creator(run_cli):
    parent = run_cli("keys", "create", "parent", "--scope", "admin", "--json")
    child = run_cli("keys", "create", "child", "--json", key=parent["key"])
    assert run_cli("keys", "list").stdout.count(parent["id"]) == 2
    assert run_cli("keys", "revoke-created-by", parent["id"], "--json") == {
        "revoked": [child["id"]]
    }


def test_created_key_has_read_scope_on_its_dataset(run_cli, fused_dataset):
    key = run_cli(
        "keys", "create", "reader", "--dataset", fused_dataset, "--days", "1"
    ).stdout.strip()
    assert [dataset["name"] for dataset in run_cli("datasets", "--json", key=key)] == [
        fused_dataset
    ]
    assert run_cli("fuse", fused_dataset, "--json", key=key, status=4)["code"] == "forbidden"


def test_revoked_key_is_rejected(run_cli):
    name = make_unique_name()
    key = run_cli("keys", "create", name).stdout.strip()
    (line,) = (line for line in run_cli("keys", "list").stdout.splitlines() if name in line)
    run_cli("keys", "revoke", line.split()[0])
    assert run_cli("datasets", "--json", key=key, status=4)["code"] == "unauthorized"


def test_missing_key_names_variable(run_cli):
    assert "SIMFUSE_KEY" in run_cli("datasets", key="", status=4).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["load", "d", "absent.csv"], "does not exist"),
        (["load", "d", "-", "--id", "id"], "requires --table"),
        (["load", "d", "-", *WIDE_OPTIONS, "--element", "e"], "only to a long table"),
        (["load", "d", "-", "-p", "sheet"], "NAME=VALUE, got 'sheet'"),
        (["fuse", "d", "--spec", "{"], "Invalid value for --spec"),
        (["fuse", "d", "--spec", "[" * 100_000], "Invalid value for --spec"),
        (["fuse", "d", "--spec", '{"wait": 1}'], "Expected a JSON object"),
        (["fuse", "d", "--weight", "2"], "Expected ELEMENT=NUMBER"),
        (["neighbors", "d"], "either an ID or --new"),
        (["neighbors", "d", "p0", "--id", "id"], "require --new"),
        (["classify", "d", "outcome", "-p", "threshold=0.2"], "require --new"),
        (["datasets", "--url", "nowhere"], "SIMFUSE_URL"),
    ],
)
def test_usage_error_exits_with_2(run_cli, arguments, message):
    assert message in run_cli(*arguments, status=2).stderr


def test_unreachable_server_exits_with_6(run_cli):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # reserves the port without listening
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        assert url in run_cli("datasets", "--url", url, status=6).stderr


def test_outcome_leak_suggests_options(run_cli):
    name = make_unique_name()
    labels = "id,outcome\n" + "".join(f"p{n},{['well', 'ill'][n % 2]}\n" for n in range(120))
    pulses = "object,element,type,field,value\n" + "".join(
        f"p{n},pulse,series,{hour},{60 + (n + hour) % 7}\n"
        for n in range(120)
        for hour in range(3 + 9 * (n % 2))
    )
    run_cli("load", name, "-", *WIDE_OPTIONS, "--label", "outcome", input=labels)
    run_cli("load", name, "-", "-p", "type=type", input=pulses)
    run_cli("fuse", name)
    message = run_cli("classify", name, "outcome", status=3).stderr
    assert "--retrospective" in message
    assert "fuse --to" in message
