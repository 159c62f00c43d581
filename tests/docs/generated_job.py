"""Run the main workflow through a generated client. The arguments are URL and KEY."""

import io
import json
import sys

from generated import AuthenticatedClient, models
from generated.api.datasets import create_dataset
from generated.api.fusions import create_fusion, get_matrix, get_neighbors, query_neighbors
from generated.api.uploads import upload_table, upload_tuples
from generated.types import File

client = AuthenticatedClient(sys.argv[1], token=sys.argv[2], raise_on_unexpected_status=True)
name = "generated"
table = b"id,age,stage\nann,57,T3\nward 3/12,58,T3\ncyd,81,T1\n"
series = b"object,element,field,value\nann,PSA,0,13.2\nward 3/12,PSA,0,13\ncyd,PSA,0,2\n"

create_dataset.sync(name, client=client)
upload_table.sync(name, "HIS", client=client, body=File(io.BytesIO(table)), id="id")
upload_tuples.sync(name, client=client, body=File(io.BytesIO(series)))
spec = models.FusionRequest(name="main", preset=models.FusionRequestPreset.PAPER)
fusion = create_fusion.sync(name, client=client, body=spec, wait=120)
neighbors_response = get_neighbors.sync(name, "main", client=client, object_="ann", k=2)
new = models.QueryNeighborsJsonBody.from_dict(
    {"objects": [{"id": "new", "elements": {"HIS": {"age": 80, "stage": "T1"}}}]}
)
query_response = query_neighbors.sync(name, "main", client=client, body=new, k=1)
matrix = get_matrix.sync(name, "main", models.GetMatrixMatrix.FM, client=client)
observed = {
    "scale": fusion.spec["scale"],
    "neighbors": [neighbor.id for neighbor in neighbors_response.neighbors],
    "query": query_response.results[0].neighbors[0].id,
    "matrix": matrix.values,
    "problem": get_neighbors.sync(name, "main", client=client, object_="nobody").code,
}
print(json.dumps(observed))
