"""The queries of `Database.data`, which holds the uploaded data."""
