"""Parse text cells into numbers, dates, units and names, for the library and the service.

`simfuse.core.loading.row_parser` and the element codecs use these modules. `context` has the state
of one request, and `report` its rejected rows.
"""
