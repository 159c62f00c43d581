"""Print the OpenAPI document, for `make openapi`."""

import json

from simfuse.api.app import build_routed_app

print(json.dumps(build_routed_app().openapi(), indent=1))
