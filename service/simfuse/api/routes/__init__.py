"""One module per OpenAPI topic. The application includes the `router` of every module."""
