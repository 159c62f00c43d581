"""The audit trail: recording requests, and searching the entries."""
