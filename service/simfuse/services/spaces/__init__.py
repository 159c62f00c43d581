"""Similarity spaces as computed resources."""

from simfuse.services.spaces.job_type import JOB_TYPE

__all__ = ["JOB_TYPE"]
