"""The user's table, read as numbers.

`read_source` opens the table, `infer_schema` decides at fit what each column is, and `encode`
checks a source against a schema and gives the `Table` that the backends read in blocks.
"""

from gbdt_sk._data.encoding import encode
from gbdt_sk._data.inference import FEW_CATEGORIES, infer_schema
from gbdt_sk._data.lookups import Lookup, LookupTable, count_keys, number_categories
from gbdt_sk._data.reading import Source, is_on_gpu, read_source
from gbdt_sk._data.scalars import Category
from gbdt_sk._data.table import Feature, Kind, Schema, Table
