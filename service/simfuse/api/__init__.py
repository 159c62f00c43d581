"""The HTTP layer over `services`: routes, middleware and problem responses."""
