"""The Celery workers, which receive step ids and run them with `simfuse.services`."""
