"""Archive a data directory and its backup in this release's format, with the recorded responses.

python -m tests.compatibility.create_archive 0.1.0

Run it once on the commit of each release. Never regenerate the archive of a release.
"""

import json
import sys
import tarfile
from datetime import date, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from tests.support.access import create_key
from tests.support.api_requests import assert_success, compute_resource
from tests.support.datasets import all_types, upload_objects
from tests.support.erasure import wait_for_purge
from tests.support.servers import run_command, run_server_thread, wait_until

ARCHIVE_DIRECTORY = Path(__file__).with_name("archives")
CLINIC, REGISTRY = "/v1/datasets/clinic", "/v1/datasets/registry"
OBJECT_IDS = [f"p{number:02}" for number in range(40)]
# The only objects with one word, one code and one category. They are erased after training.
RARE_IDS = OBJECT_IDS[30:36]

READS = {
    "fusions": [
        "objects",
        *(f"matrices/{name}" for name in ("fm", "ufm", "dfm", "expected")),
        "neighbors?object=p01&k=3&explain=true",
        "distance?a=p01&b=p04",
    ],
    "spaces": ["assignments", "pair?a=p01&b=p04"],
    "clusterings": ["assignments"],
    "classifiers": ["predictions"],
}
QUERY_ROUTES = {
    "fusions": "query",
    "spaces": "assign",
    "clusterings": "assign",
    "classifiers": "predict",
}


def build_registry_patient(number):
    """Return a synthetic patient with dates, a skewed lab, codes, negations and missing data."""
    random, is_ill = np.random.default_rng(number), number % 2
    diagnosed = date(2015, 1, 1) + timedelta(days=int(random.integers(2000)))
    days = [str(diagnosed + timedelta(days=offset)) for offset in (-20, 0, 30, 90, 400)]
    record = {
        "diagnosed": str(diagnosed),
        "born": str(diagnosed - timedelta(days=int(random.integers(15_000, 30_000)))),
        "volume": round(random.lognormal(3, 1.2), 1),
        "stage": f"T{1 + is_ill + number % 3}",
        "sex": "FM"[number % 4 // 2],
    }
    finding = "Evidence of metastatic disease." if is_ill else "No evidence of metastatic disease."
    codes = random.choice(["E11.9", "E119", "E11.65", "E10.9", "S72.0", "I10"], 3, replace=False)
    elements = {
        "record": record,
        "psa": [[day, round(random.lognormal(is_ill, 1.5), 2)] for day in days],
        "note": [[days[2], f"{finding} Reports {random.choice(all_types.WORDS)}."]],
        "dx": [[days[1], str(code)] for code in codes],
        "outcome": "relapse" if is_ill else "well",
    }
    if number % 5 == 0:
        del record["volume"], elements["note"]
    if number % 7 == 0:
        del elements["psa"]
    if f"p{number:02}" in RARE_IDS:
        record["stage"] = "T9"
        elements["note"] = [[days[2], "Sarcoidosis."]]
        elements["dx"].append([days[1], "D86.9"])
    return elements


def populate_clinic(api):
    """Create every element type and every kind of result; return the results' paths."""
    assert_success(api.put(CLINIC))
    all_types.populate_dataset(api, CLINIC, OBJECT_IDS[:24])
    assert_success(
        api.patch(f"{CLINIC}/objects/p00", json={"elements": {"record": {"weight": 187.625}}})
    )
    stores, methods = ("all", "fused", "neighbors", "none"), ("tree", "2dss", "knn", "boosted")
    paths = list(all_types.compute_all_resources(api, CLINIC, stores, (*methods, "auto")).values())
    classifier = {"label": "outcome", "folds": 2}
    specs = [
        ("fusions", {"only": ["record"], "store": "fused"}),
        ("fusions", {"preset": "paper"}),
        ("fusions", {"learn_weights": "outcome", "name": "learned"}),
        ("fusions", {"time": {"from": 0, "to": 2, "keep": ["note"]}}),
        ("spaces", {"fusion": "all", "axes": {"numeric": ["lab"], "categorical": ["codes"]}}),
        *(
            ("clusterings", {"fusion": "all", "method": method, "k": 2})
            for method in ("spectral", "hierarchical", "hdbscan", "consensus")
        ),
        ("classifiers", classifier | {"fusion": "all", "method": "auto"}),
        ("classifiers", classifier | {"fusion": "learned", "method": "knn"}),
        ("classifiers", classifier | {"element": "record", "method": "boosted"}),
    ]
    paths += [compute_resource(api, CLINIC, kind, **spec) for kind, spec in specs]
    erase_objects(api, CLINIC, ["p00"])
    return paths


def populate_registry(api):
    """Create fusions with an index, with `base` and with `follow`; return the results' paths."""
    assert_success(api.put(REGISTRY))
    for name, type_name in {"note": "text", "dx": "set", "outcome": "label"}.items():
        assert_success(api.put(f"{REGISTRY}/elements/{name}", json={"type": type_name}))
    objects = [(id_, build_registry_patient(number)) for number, id_ in enumerate(OBJECT_IDS)]
    upload_objects(api, REGISTRY, dict(objects[:-2]))
    window = {"index": "record.diagnosed", "from": "P0D", "to": "P100D"}
    paths = [
        compute_resource(api, REGISTRY, "fusions", name="indexed", time=window),
        compute_resource(
            api,
            REGISTRY,
            "fusions",
            name="unweighted",
            elements={"record": {"weights": {"sex": 0}}},
        ),
        compute_resource(api, REGISTRY, "spaces", element="record"),
    ]
    paths += [
        compute_resource(
            api, REGISTRY, "classifiers", label="outcome", folds=2, fusion=name, method=method
        )
        for name in ("indexed", "unweighted")
        for method in ("knn", "boosted", "auto")
    ]
    compute_resource(api, REGISTRY, "fusions", name="current", follow=True)
    upload_objects(api, REGISTRY, dict(objects[-2:]))
    paths.append(compute_resource(api, REGISTRY, "fusions", base="indexed"))
    erase_objects(api, REGISTRY, RARE_IDS)
    auto_refreshed = f"{REGISTRY}/fusions/current"
    wait_until(lambda: not assert_success(api.get(auto_refreshed))["stale"])
    return [*paths, auto_refreshed]


def erase_objects(api, dataset, object_ids):
    for object_id in object_ids:
        assert_success(api.delete(f"{dataset}/objects/{object_id}"))
    for object_id in object_ids:
        wait_for_purge(api, dataset, object_id)


def record_responses(api):
    """Populate the server; return its keys, and some requests with their responses."""
    paths = {CLINIC: populate_clinic(api), REGISTRY: populate_registry(api)}
    new_elements = {CLINIC: all_types.generate_patient(99), REGISTRY: build_registry_patient(99)}
    requests = [(f"{CLINIC}/erasures/p00", None)]
    for dataset, results in paths.items():
        body = {"objects": [{"id": "new", "elements": new_elements[dataset]}]}
        requests += [(dataset + suffix, None) for suffix in ("", "/objects", "/objects/p01")]
        for path in results:
            kind = path.split("/")[-2]
            requests += [(path, None), (f"{path}/{QUERY_ROUTES[kind]}", body)]
            requests += [(f"{path}/{read}", None) for read in READS[kind]]
    _, headers = create_key(api, "read", list(paths))
    revoked_id, revoked_headers = create_key(api, "write")
    assert_success(api.delete(f"/v1/keys/{revoked_id}"))
    responses = [[path, body, send_request(api, headers, path, body)] for path, body in requests]
    return {"headers": headers, "revoked_headers": revoked_headers, "responses": responses}


def send_request(api, headers, path, body):
    return assert_success(
        api.request("GET" if body is None else "POST", path, json=body, headers=headers)
    )


def create_archive(version):
    with TemporaryDirectory() as temporary:
        directory = Path(temporary)
        with run_server_thread(data=directory / "data", follow_seconds=0.1) as api:
            (directory / "expected.json").write_text(json.dumps(record_responses(api)))
        run_command("backup", directory / "backup", data=directory / "data").check_returncode()
        with tarfile.open(ARCHIVE_DIRECTORY / f"{version}.tar.xz", "x:xz") as archive:
            for child in sorted(directory.iterdir()):
                archive.add(child, child.name, filter=_remove_owner)


def _remove_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    create_archive(sys.argv[1])
