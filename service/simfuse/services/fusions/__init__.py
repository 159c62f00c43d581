"""Fusions as computed resources."""

from simfuse.services.fusions.job_type import JOB_TYPE

__all__ = ["JOB_TYPE"]
