"""Clustering of a fusion: methods, quality metrics and the assignment of new objects."""
