"""The classifier job type and the queries on a trained classifier."""

from simfuse.services.classifiers.job_type import JOB_TYPE

__all__ = ["JOB_TYPE"]
