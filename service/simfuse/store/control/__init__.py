"""The queries of `Database.control`: jobs, keys and the audit trail."""
