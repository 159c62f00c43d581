"""The columnar data model: cohorts, elements, schemas and outlier statistics."""
