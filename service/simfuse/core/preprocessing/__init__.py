"""Filters, time windows and quality checks on a typed cohort."""
