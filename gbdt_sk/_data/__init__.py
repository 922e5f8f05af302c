"""The user's table, read as numbers.

`read_source` opens the table, `infer_schema` decides at fit what each column is, and `encode`
checks a source against a schema and gives the `Table` that the backends read in blocks.
"""

from gbdt_sk._data.encoding import encode
from gbdt_sk._data.inference import infer_schema
from gbdt_sk._data.reading import is_on_gpu, read_source
from gbdt_sk._data.schema import Feature, Kind, Level, Schema
from gbdt_sk._data.source import Source
from gbdt_sk._data.table import Table

__all__ = [
    "Feature",
    "Kind",
    "Level",
    "Schema",
    "Source",
    "Table",
    "encode",
    "infer_schema",
    "is_on_gpu",
    "read_source",
]
