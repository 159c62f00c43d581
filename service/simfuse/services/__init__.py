"""The use cases and job stages, which both the API and the workers call."""
