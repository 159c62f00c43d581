"""The Python client. It uses only the public HTTP API, and raises `simfuse.errors`."""

from simfuse.client.analyses import Classifier, Clustering, Space
from simfuse.client.client import Client
from simfuse.client.dataset import Dataset
from simfuse.client.downloads import Picture
from simfuse.client.errors import SimfuseWarning, Unreachable
from simfuse.client.fusion import Fusion
from simfuse.client.resource import Resource

__all__ = [
    "Classifier",
    "Client",
    "Clustering",
    "Dataset",
    "Fusion",
    "Picture",
    "Resource",
    "SimfuseWarning",
    "Space",
    "Unreachable",
]
