"""All storage: the SQL tables, their queries and the blob store."""
