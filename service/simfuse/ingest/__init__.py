"""Read uploaded files and feeds into batches of raw rows. This package uses no database."""
