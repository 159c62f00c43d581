"""Fusion without a server: `fuse`, and a scikit-learn transformer."""
