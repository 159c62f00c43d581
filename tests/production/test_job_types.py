from tests.support.api_requests import (
    assert_success,
    compute_resource,
    fetch_all_items,
    fetch_predictions,
)
from tests.support.datasets.labeled import create_labeled_dataset, generate_stays, predict_objects
from tests.support.servers import run_server_thread
from tests.support.workers import Worker


def collect_outputs(api):
    dataset, new_objects = (
        create_labeled_dataset(api, generate_stays(60)),
        generate_stays(4, seed=1, prefix="new"),
    )
    fusion = compute_resource(api, dataset, "fusions", name="learned", learn_weights="death")
    outputs = {"weights": assert_success(api.get(fusion))["result"]["weights"]}
    axes = {"numeric": ["lactate"], "categorical": ["record"]}
    for name, kind, spec in (
        ("space", "spaces", {}),
        ("fused space", "spaces", {"fusion": "learned", "axes": axes}),
        ("clustering", "clusterings", {"fusion": "learned", "k": 2}),
    ):
        resource = compute_resource(api, dataset, kind, **spec)
        assigned = assert_success(api.post(f"{resource}/assign", json={"objects": new_objects}))
        outputs[name] = fetch_all_items(api, f"{resource}/assignments"), assigned
    for method in ("tree", "2dss", "boosted", "knn", "auto"):
        source = {"fusion": "learned"} if method in ("knn", "auto") else {}
        resource = compute_resource(
            api, dataset, "classifiers", label="death", method=method, folds=2, **source
        )
        outputs[method] = (
            fetch_predictions(api, resource),
            predict_objects(api, resource, new_objects),
        )
    return outputs


def test_worker_results_match_embedded_results(api, s3, postgres, redis, tmp_path):
    bucket = s3.create_bucket()
    stores = {"database_url": postgres.create_database(), "broker_url": redis.get_url(5)}
    with (
        Worker(tmp_path / "worker", threads=2, storage_url=bucket, **stores),
        run_server_thread(data=tmp_path / "api", storage_url=bucket, **stores) as distributed,
    ):
        assert collect_outputs(distributed) == collect_outputs(api)
    assert not [key for key in s3.list_keys(bucket) if "/work/" in key]
