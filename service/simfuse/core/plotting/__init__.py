"""Plots of fusions, spaces and classifiers, rendered as PNG bytes."""
