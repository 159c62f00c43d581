"""Clusterings as computed resources."""

from simfuse.services.clusterings.job_type import JOB_TYPE

__all__ = ["JOB_TYPE"]
