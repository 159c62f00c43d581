"""The Alembic environment, which runs on the connection that `simfuse.store.migrate` passes."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], render_as_batch=True)
context.run_migrations()
