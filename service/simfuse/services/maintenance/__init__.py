"""Operation of an installation: readiness, maintenance tasks, backup and restore."""
