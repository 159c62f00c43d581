from uuid import uuid4

import pytest

from simfuse import Client
from tests.support.servers import ADMIN_KEY


@pytest.fixture
def client(api):
    with Client(str(api.base_url), ADMIN_KEY) as client:
        yield client


@pytest.fixture
def client_dataset(client):
    """A new, empty `Dataset`."""
    return client.dataset(f"client-{uuid4().hex[:12]}", create=True)
