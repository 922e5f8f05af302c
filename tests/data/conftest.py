import numpy as np
import pytest

from gbdt_sk._data import encode, infer_schema, read_source


class InputLayer:
    """The input layer, called as an estimator calls it."""

    @staticmethod
    def schema(
        X, categorical_features="from_dtype", *, rows=None, repeats=None, max_categories=255
    ):
        return infer_schema(
            read_source(X),
            categorical_features=categorical_features,
            rows=rows,
            repeats=repeats,
            max_categories=max_categories,
            min_level_count=2,
        )

    def table(self, X, schema=None):
        return encode(read_source(X), schema or self.schema(X), estimator_name="Model")

    def assert_encodes(self, X, expected, schema=None):
        """Compare the whole table, a run of rows and a gather with `expected`."""
        table = self.table(X, schema)
        expected = np.array(expected, dtype=np.float64).reshape(table.n_rows, table.n_columns)
        rows = np.arange(0, table.n_rows, 2)
        for block, wanted in [
            (table.read(slice(None)), expected),
            (table.read(slice(1, None), slice(-1, None)), expected[1:, -1:]),
            (table.take(rows).read(slice(None)), expected[rows]),
        ]:
            assert type(block) is np.ndarray
            assert block.dtype == table.dtype
            assert block.dtype.isnative
            assert block.flags.aligned
            np.testing.assert_array_equal(block.astype(np.float64), wanted, strict=True)


@pytest.fixture
def layer():
    return InputLayer()
