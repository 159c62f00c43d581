"""A key records its creator, and is revoked with it."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from sqlalchemy import column, insert, table, text

from simfuse.errors import Unauthorized
from simfuse.services.auth import api_keys
from simfuse.settings import Settings
from simfuse.store.control import keys
from simfuse.store.control.keys import Key
from simfuse.store.database import Database
from simfuse.store.migrate import upgrade_schema
from tests.support.access import build_bearer_headers, create_key
from tests.support.api_requests import assert_problem, assert_success, fetch_all_items
from tests.support.servers import run_server_thread, wait_until


def create_child_key(api, parent_headers):
    """Return the id and the headers of a new admin key."""
    key = assert_success(
        api.post("/v1/keys", json={"name": "child", "scope": "admin"}, headers=parent_headers)
    )
    return key["id"], build_bearer_headers(key["key"])


def test_revocation_includes_descendants_but_not_parent_or_sibling(api):
    _, root = create_key(api, "admin")
    (parent_id, parent), (_, sibling) = create_child_key(api, root), create_child_key(api, root)
    _, child = create_child_key(api, parent)
    _, grandchild = create_child_key(api, child)
    assert_success(api.delete(f"/v1/keys/{parent_id}"))
    callers = (root, sibling, parent, child, grandchild)
    statuses = [api.get("/v1/me", headers=headers).status_code for headers in callers]
    assert statuses == [200, 200, 401, 401, 401]


def test_keys_of_replaced_admin_key_are_revoked_by_creator(tmp_path):
    with run_server_thread(data=tmp_path) as api:
        parent_id, parent = create_key(api, "admin")
        child_id, child = create_child_key(api, parent)
    with run_server_thread(data=tmp_path, admin_key="replacement") as api:
        api.headers.update(build_bearer_headers("replacement"))
        assert [key["created_by"] for key in fetch_all_items(api, "/v1/keys")] == [
            "admin",
            parent_id,
        ]
        assert assert_success(api.delete("/v1/keys?created_by=admin")) == {
            "revoked": [parent_id, child_id]
        }
        assert_problem(
            api.get("/v1/me", headers=child), 401, code="unauthorized", match="valid key"
        )


def test_key_revoked_after_authentication_creates_no_key(api):
    key_id, headers = create_key(api, "admin")
    caller = api_keys.find_valid_key(api.context, headers["Authorization"].split()[1])
    assert_success(api.delete(f"/v1/keys/{key_id}"))
    limits = dict.fromkeys(("datasets", "expires_at", "requests_per_second"))
    with pytest.raises(Unauthorized, match="revoked"):
        api_keys.create_key(api.context, caller, name="late", scope="admin", **limits)


def test_revocation_includes_concurrently_created_child_on_postgresql(postgres):
    def revoke_parent():
        with database.control.begin_write() as connection:
            return keys.revoke_keys(connection, ["parent"])

    settings = Settings(database_url=postgres.create_database())
    with closing(Database.from_settings(settings)) as database, ThreadPoolExecutor() as executor:
        with database.control.begin_write() as connection:
            keys.insert_key(connection, Key("parent", "n", "admin"), "first")
        with database.control.begin_write() as connection:
            assert keys.is_unrevoked(connection, "parent")
            revocation = executor.submit(revoke_parent)
            blocked_count = text("SELECT count(*) FROM pg_locks WHERE NOT granted")
            wait_until(lambda: revocation.done() or connection.scalar(blocked_count))
            keys.insert_key(connection, Key("child", "n", "admin", created_by="parent"), "second")
        assert revocation.result() == ["child", "parent"]


@pytest.mark.parametrize("dialect", ["sqlite", "postgresql"])
def test_migration_recovers_creators_and_revokes_descendants_of_revoked_keys(
    request, tmp_path, dialect
):
    creators = {"a": "admin", "b": "a", "c": "oidc:ada", "d": "revoked", "e": "d", "f": "e"}
    url = None
    if dialect == "postgresql":
        url = request.getfixturevalue("postgres").create_database(migrated=False)
    settings = Settings(data=tmp_path, database_url=url)

    def insert_row(table_name, **row):
        connection.execute(insert(table(table_name, *map(column, row))).values(row))

    with (
        closing(Database.from_settings(settings)) as database,
        database.control.begin_write() as connection,
    ):
        upgrade_schema(connection, "001")
        for key_id in [*creators, "unaudited"]:
            insert_row("keys", id=key_id, digest=key_id, name="n", scope="admin", created_at=1)
        entries = [("create_key", *pair, 201) for pair in creators.items()]
        for action, target, caller_id, status in [*entries, ("revoke_key", "unaudited", "x", 403)]:
            entry = {"action": action, "target": target, "key": caller_id, "status": status}
            constants = {"access": "admin", "objects": text("'[]'"), "object_count": 0}
            insert_row("audit", id=target, **entry, **constants)
        upgrade_schema(connection)
        actual = {key.id: key.created_by for key in keys.list_keys(connection)}
    assert actual == {"a": "admin", "b": "a", "c": "oidc:ada", "unaudited": None}
