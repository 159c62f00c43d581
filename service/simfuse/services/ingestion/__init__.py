"""Apply one write to a dataset: atomically, under its lock, and idempotently.

Each batch passes `filters` and `links`, is parsed, gets its row ids from `id_map`, and is staged.
`diff` then compares the staged tuples with the stored ones, and `transaction` writes the
difference.
"""

from simfuse.services.ingestion.transaction import DatasetTransaction, open_dataset_transaction

__all__ = ["DatasetTransaction", "open_dataset_transaction"]
