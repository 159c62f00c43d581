"""Codecs, kernels and text processing that several element types share."""
