"""Permanent deletion of objects: the requests, and the scrub of results and database files."""
