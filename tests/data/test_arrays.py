import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse

import gbdt_sk
from gbdt_sk._data import Feature, encode, is_on_gpu, read_source

nan = np.nan
VALUES = np.arange(15.0).reshape(5, 3)


class OnlyConvertible:
    def __array__(self, dtype=None, copy=None):
        return VALUES


def unaligned(values):
    return np.frombuffer(b"\0" + values.tobytes(), offset=1).reshape(values.shape)


@pytest.mark.parametrize(
    "X",
    [
        np.asfortranarray(VALUES),
        np.repeat(VALUES, 2, axis=1)[:, ::2],
        VALUES[::-1].copy()[::-1],
        unaligned(VALUES),
        VALUES.view(np.matrix),
        VALUES.tolist(),
        list(VALUES),
        np.ma.array(VALUES),
        OnlyConvertible(),
        *(VALUES.astype(t) for t in [">f8", ">f4", ">i2", "f2", "u1", "u8", "g", object]),
    ],
)
def test_any_layout_reads_as_a_plain_copy(layer, X):
    layer.assert_encodes(X, VALUES)


def test_read_only_memory_map_is_read_in_place(layer, tmp_path):
    np.save(tmp_path / "x.npy", VALUES)
    X = np.load(tmp_path / "x.npy", mmap_mode="r")
    layer.assert_encodes(X, VALUES)
    assert np.shares_memory(layer.table(X).read(slice(1, 3)), X)


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "f2", ">f4", "i4", "u4", "i8", "f8"])
def test_float32_is_chosen_only_where_it_is_exact(layer, dtype):
    expected = np.float32 if dtype in ("?", "i1", "u2", "f2", ">f4") else np.float64
    assert layer.table(np.ones((2, 2), dtype)).dtype == expected


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.float64, object])
def test_large_ids_stay_apart(layer, dtype):
    ids = [[1_700_000_000], [1_700_000_001]]
    layer.assert_encodes(np.array(ids, dtype), ids)


@pytest.mark.parametrize("wrap", [np.asarray, pd.DataFrame, pl.DataFrame, np.ndarray.tolist])
def test_extreme_floats_keep_their_bits(layer, wrap):
    X = np.array([[-0.0], [1e308], [-1e308], [5e-324], [np.inf], [-np.inf]])
    assert layer.table(wrap(X)).read(slice(None)).tobytes() == X.tobytes()


def test_float32_subnormals_stay_float32(layer):
    X = np.array([[1e-45, 1], [-1e-40, 2]], np.float32)
    block = layer.table(X, layer.schema(X, [1])).read(slice(None))
    assert block[:, 0].tobytes() == X[:, 0].tobytes()


@pytest.mark.parametrize("dtype", [np.int8, np.float64, object])
def test_masked_cells_are_missing_and_the_array_is_unchanged(layer, dtype):
    data = np.array([[1, 7], [2, 8], [3, 9]], dtype)
    X = np.ma.array(data, mask=[[0, 1], [0, 0], [1, 0]])
    layer.assert_encodes(X, [[1, nan], [2, 8], [nan, 9]])
    layer.assert_encodes(X, [[1, nan], [2, 0], [nan, 1]], layer.schema(X, [1]))
    assert data.tolist() == [[1, 7], [2, 8], [3, 9]]


def test_mixed_lists_keep_their_types(layer):
    X = [[1.5, "b", True], [None, "a", False], [Decimal("0.1"), nan, pd.NA], [10**400, "b", True]]
    layer.assert_encodes(X, [[1.5, 1, 1], [nan, 0, 0], [0.1, nan, nan], [np.inf, 1, 1]])
    layer.assert_encodes([[2.5, "b"], [7, "a"]], [[2.5, 1], [7, 0]])


@pytest.mark.parametrize("dtype", ["U", "S", "T", object])
def test_string_arrays_are_categorical(layer, dtype):
    X = np.array([["b"], ["a"], ["b"]], dtype)
    assert layer.schema(X).features == (Feature("category", ("a", "b")),)
    layer.assert_encodes(X, [1, 0, 1])


@pytest.mark.parametrize(
    ("X", "error", "message"),
    [
        (np.ones(3), ValueError, "Reshape your data"),
        (pd.Series([1.0, 2.0]), ValueError, "Reshape your data"),
        (pl.Series([1.0, 2.0]), ValueError, "Reshape your data"),
        (["a", "b"], ValueError, "Reshape your data"),
        (np.ones((2, 2, 2)), ValueError, "dim 3"),
        ([[1, 2], [3]], ValueError, "row 0 has 2 value.*row 1 has 1"),
        (np.ones((0, 3)), ValueError, r"0 sample\(s\)"),
        (pd.DataFrame({"a": []}), ValueError, r"0 sample\(s\)"),
        (np.ones((9, 0)), ValueError, r"0 feature\(s\) \(shape=\(9, 0\)\) while a minimum of 1 is"),
        (np.ones((2, 2), complex), ValueError, "Complex data not supported"),
        (pd.DataFrame({"z": [1j]}), ValueError, "Complex data not supported: column 'z'"),
        ([["a", 1j]], ValueError, "Complex data not supported: column 1"),
        ([[1, {"a": 1}]], TypeError, "column 1 of X.*argument must be .* string.* number"),
        ([[1, [2, 3]], [1, 2]], TypeError, "column 1 of X.*not 'list'"),
        ([[object()]], TypeError, "column 0 of X.*not 'object'"),
        (pd.DataFrame({"z": ["a", [1]]}), TypeError, "column 'z'.*not 'list'"),
        (pl.DataFrame({"z": [[1], [2]]}), TypeError, "column 'z'.*not 'list'"),
        (pa.table({"z": [{"a": 1}]}), TypeError, "column 'z'.*not 'dict'"),
        (scipy.sparse.eye_array(3, dtype=complex), ValueError, "Complex data not supported"),
        (pl.LazyFrame({"a": [1]}), TypeError, "lazy frame"),
        (None, TypeError, "got NoneType"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), ValueError, r"duplicate column names: \['a'"),
        (pa.table([[1], [2]], names=["a", "a"]), ValueError, r"duplicate column names: \['a'"),
        (pd.DataFrame([[1, 2]], columns=["a", 0]), TypeError, "string names"),
    ],
)
def test_unusable_input_is_refused(layer, X, error, message):
    with pytest.raises(error, match=message):
        layer.schema(X)


def test_column_count_is_checked_under_the_given_name(layer):
    source = read_source(VALUES[:, :1], name="X_val")
    with pytest.raises(ValueError, match="X_val has 1 features, but Model is expecting 3 features"):
        encode(source, layer.schema(VALUES), estimator_name="Model")


def test_gpu_input_is_recognised_by_either_protocol():
    class Interface:
        __cuda_array_interface__ = property(lambda self: {})

    class RequiresGrad:
        @property
        def __cuda_array_interface__(self):
            raise RuntimeError("requires grad")

    class DLPack:
        def __init__(self, device_type):
            self.device_type = device_type

        def __dlpack_device__(self):
            return self.device_type, 0

    assert all(map(is_on_gpu, [Interface(), RequiresGrad(), DLPack(2), DLPack(13)]))
    on_host = [VALUES, None, [[1]], DLPack(1), DLPack(3), pa.array(["a", None]), pd.DataFrame()]
    assert not any(map(is_on_gpu, on_host))


def test_no_optional_library_is_needed():
    program = """
import sys
class Absent:
    def find_spec(self, name, *_):
        if name in ("pandas", "polars", "pyarrow", "cupy", "torch"):
            raise ModuleNotFoundError(name=name)
sys.meta_path.insert(0, Absent())
import numpy as np
from gbdt_sk._data import encode, infer_schema, read_source
for X in [[1, "b"], [2, "a"]], np.eye(2).view(np.matrix):
    source = read_source(X)
    options = {"rows": None, "repeats": None, "max_categories": 9, "min_level_count": 2}
    schema = infer_schema(source, categorical_features=[1], **options)
    print(encode(source, schema, estimator_name="Model").read(slice(1)).tolist())
"""
    root = Path(gbdt_sk.__file__).parents[1]
    output = subprocess.check_output([sys.executable, "-c", program], cwd=root, text=True)
    assert output.splitlines() == ["[[1.0, 1.0]]", "[[1.0, 0.0]]"]
