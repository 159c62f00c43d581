"""The client covers every operation and every parameter of the API."""

import pytest

from simfuse import Client
from simfuse.client import options
from tests.support.api_requests import assert_success
from tests.support.datasets.all_types import ELEMENT_TYPES, generate_patient
from tests.support.images import build_uniform_png, build_zip

PNG_SIGNATURE = b"\x89PNG"
PROBE_OPERATIONS = {"live", "ready", "metrics"}
NEW_OBJECTS = {"new": {name: generate_patient(1)[name] for name in ("record", "lab", "outcome")}}


def call_data_methods(dataset):
    for element, type_name in ELEMENT_TYPES.items():
        dataset.declare(element, type_name)
    patients = {f"p{number}": generate_patient(number) for number in range(40)}
    dataset.load_tuples({id_: elements | {"scan": None} for id_, elements in patients.items()})
    assert dataset.describe()["objects"] == dataset.quality()["objects"] == 40
    assert dataset.element("lab")["type"] == "series"
    assert dataset.values("outcome")["p1"] == "relapse"
    assert next(dataset.objects("p39"))[1]["record"] == patients["p39"]["record"]

    assert dataset.preview(b"id,size\np1,3\n")["columns"] == ["id", "size"]
    dataset.load_table(b"id,size\np1,3\n", "extra", id="id")
    dataset.load_fhir({"resourceType": "Patient", "id": "p1", "gender": "female"})
    assert dataset.retract("Patient/p1")["replaced"] > 0
    for element in dataset.describe()["elements"]:
        if element["name"] not in (*ELEMENT_TYPES, "record", "lab"):
            dataset.delete_element(element["name"])
    dataset.load_images(
        build_zip({"m.csv": "object,file\np1,1.png", "1.png": build_uniform_png(9)}), "scan"
    )
    dataset.put_element("p2", "scan", build_uniform_png(200))
    dataset.put_element("p2", "note", "calm")
    assert dataset.get("p2", "note") == "calm"
    assert dataset.image("p1", "scan").startswith(PNG_SIGNATURE)

    dataset.put("erased", {"record": {"age": 3}})
    dataset.patch("erased", {"record": {"weight": 14}})
    assert dataset.get("erased") == {"record": {"age": 3, "weight": 14}}
    dataset.erase("erased")
    assert dataset.erasure("erased", wait=120)["status"] == "succeeded"
    dataset.lift_erasure("erased")


def call_result_methods(dataset):
    assert dataset.rehearse("fusions")["refusal"] is None
    fusion = dataset.fuse("main", wait=False, only=["record", "lab"]).wait()
    ids, fm = fusion.ids(), fusion.matrix("fm")
    assert fusion.distance(ids[0], ids[1])["fm"] == pytest.approx(fm[0, 1])
    pairs = fusion.distances([(ids[0], ids[1]), (NEW_OBJECTS["new"], "p1")])
    assert pairs["fm"].to_list() == pytest.approx([fm[0, 1], 0])
    assert fusion.neighbors("p1", 3).height == 3
    assert fusion.query(NEW_OBJECTS, 1).select("query", "id").rows() == [("new", "p1")]
    assert fusion.matrix(element="lab").shape == (40, 40)
    for plot_name, params in {
        "heatmap": {},
        "map": {},
        "alignment": {"element": "lab", "a": "p1", "b": "p2"},
    }.items():
        assert fusion.plot(plot_name, **params).startswith(PNG_SIGNATURE)
        assert fusion.plot_data(plot_name, **params)

    clustering = fusion.cluster("main", k=2, resamples=0)
    clusters = dict(clustering.assignments().select("id", "cluster").rows())
    assert clustering.assign(NEW_OBJECTS)["cluster"][0] == clusters["p1"]

    space = dataset.build_space("main")
    assert space.pair("p1", "p2")["subspace"] in "ABCD"
    assert space.outliers().height == space.assignments("C").height == space.result["objects"]["C"]
    assert "partners.A" in space.assign({"new": {"record": NEW_OBJECTS["new"]["record"]}}).columns
    assert space.density()["counts"]
    assert space.plot().startswith(PNG_SIGNATURE)

    tree = dataset.classify("outcome", "main", method="tree", folds=2)
    record = {"new": {name: NEW_OBJECTS["new"][name] for name in ("record", "outcome")}}
    assert tree.predict(record)["rule"][0] in tree.rules()["text"]
    assert tree.predictions().filter(id="p1")["label"][0] == tree.predictions(["p1"])["label"][0]
    assert tree.evaluate(record)["accuracy"] == 1
    assert "roc" in tree.curves()
    assert tree.plot("roc").startswith(PNG_SIGNATURE)
    knn = fusion.classify("outcome", method="knn", k=3, folds=0)
    assert len(knn.predict(NEW_OBJECTS)["neighbors"][0]) == 3
    assert {"support.sufficient", "support.ufm"} <= set(knn.predict(NEW_OBJECTS).columns)
    knn.delete()
    return [tree, space, clustering, fusion]


def test_client_calls_every_operation(api, client, client_dataset):
    key = client.create_key("coverage", "admin")
    with Client(str(api.base_url), key["key"]) as audited_client:
        assert audited_client.me()["id"] == key["id"]
        dataset = audited_client.dataset(client_dataset.name, create=True)
        call_data_methods(dataset)
        for resource in call_result_methods(dataset):
            assert (
                getattr(dataset, resource.kind.removesuffix("s"))("main").id
                == resource.refresh().id
            )
            assert resource.id in dataset.resources(resource.kind)["id"]
            assert resource.id in audited_client.jobs(kind=resource.kind)["id"]
            resource.cancel()
            assert resource.status == "succeeded"  # cancelling a finished job has no effect
            resource.delete()
        assert client_dataset.name in audited_client.datasets()["name"]
        dataset.delete(confirm=dataset.name)
        audited_client.revoke_key(audited_client.create_key("temporary")["id"])
        child = audited_client.create_key("child")
        assert audited_client.revoke_keys(created_by=key["id"]) == [child["id"]]
        assert key["id"] in audited_client.keys()["id"]
        assert audited_client.audit(1).height == 1

    api.context.audit_buffer.flush()
    called_operations = set(client.audit(10_000, key=key["id"])["action"])
    paths = client.request("GET", "/openapi.json")["paths"]
    api_operations = {
        item["operationId"] for methods in paths.values() for item in methods.values()
    }
    assert api_operations - called_operations - PROBE_OPERATIONS == set()


@pytest.mark.parametrize(
    ("options_type", "operation_id", "explicit_names"),
    [
        (options.TableOptions, "upload_table", ""),
        (options.TuplesOptions, "upload_tuples", ""),
        (options.ImagesOptions, "upload_images", ""),
        (options.UploadOptions, "upload_fhir", ""),
        (options.SearchOptions, "get_neighbors", "object k"),
        (options.QueryOptions, "query_neighbors", "k"),
        (options.PredictOptions, "predict", ""),
        (options.NewObjectOptions, "assign_clusters", ""),
        (options.MatrixOptions, "get_element_matrix", "format"),
        (options.AuditSearch, "search_audit", "limit cursor"),
    ],
)
def test_options_match_query_parameters(api, options_type, operation_id, explicit_names):
    paths = assert_success(api.get("/openapi.json"))["paths"].values()
    operations = {item["operationId"]: item for methods in paths for item in methods.values()}
    parameters = operations[operation_id]["parameters"]
    names = {parameter["name"] for parameter in parameters if parameter["in"] == "query"}
    assert names == {*options_type.__optional_keys__, *explicit_names.split()}


@pytest.mark.parametrize(
    ("options_type", "schema", "explicit_names"),
    [
        (options.Declaration, "Declaration", "type"),
        (options.FusionSpec, "FusionRequest", "name"),
        (options.SpaceSpec, "SpaceRequest", "name"),
        (options.ClusteringSpec, "ClusteringRequest", "name fusion"),
        (options.ClassifierSpec, "ClassifierRequest", "name label fusion"),
    ],
)
def test_options_match_body_fields(api, options_type, schema, explicit_names):
    fields = assert_success(api.get("/openapi.json"))["components"]["schemas"][schema]["properties"]
    assert set(fields) == {*options_type.__optional_keys__, *explicit_names.split()}
