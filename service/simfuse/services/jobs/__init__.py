"""The life cycle of computed resources, and the execution of their jobs."""
