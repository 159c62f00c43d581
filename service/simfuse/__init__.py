"""The similarity of complex objects, and its uncertainty."""

lazy from simfuse.client import Client

__all__ = ["Client"]
