"""Documents as JSON files, and typed access to their fields, which may be damaged."""

import binascii
import json
import math
import os
from typing import Any

import numpy as np

from gbdt_sk._model import checksum
from gbdt_sk._utils import AnyArray, replace_file
from gbdt_sk.exceptions import ModelFormatError

FORMAT = "gbdt_sk"
FORMAT_VERSION = 8
MAX_FILE_BYTES = 2 << 30

_FIRST_VERSION_WITH_CHECKSUM = 4
_READ_BYTES = 1 << 16
SCALARS = (str, int, float, bool)
_NARROW_TYPES = {"i": (np.uint8, np.int16, np.int32), "f": (np.float32,)}
_ITEM_TYPES: dict[str, set[type]] = {"b": {bool}, "i": {int}, "u": {int}, "f": {int, float}}


def write_file(path: str | os.PathLike[str], document: dict[str, Any]) -> None:
    data = checksum.to_json(document)
    if len(data) > MAX_FILE_BYTES:
        raise ModelFormatError(
            f"The model takes {len(data):,} bytes, over the limit of {MAX_FILE_BYTES:,} for a "
            "model file. Pickle it instead."
        )
    replace_file(path, data)


def read_file(path: str | os.PathLike[str]) -> Any:
    """Return a file's document, without the checksum that it has passed."""
    chunks, n_read = [], 0
    with open(os.fspath(path), "rb") as file:
        size = os.fstat(file.fileno()).st_size  # zero for a pipe
        while max(size, n_read) <= MAX_FILE_BYTES and (
            chunk := file.read(max(size - n_read, _READ_BYTES))
        ):
            chunks.append(chunk)
            n_read += len(chunk)
    if max(size, n_read) > MAX_FILE_BYTES:
        raise ModelFormatError(f"The file is larger than the limit of {MAX_FILE_BYTES:,} bytes.")
    data = b"".join(chunks)  # which does not copy a single one
    if data[:1] == b"\x80":
        raise ModelFormatError("This is a pickle, not a model file. Open it with pickle or joblib.")
    try:
        document = json.loads(data.decode("utf-8-sig"))
    except RecursionError:
        raise ModelFormatError("The file's nesting is deeper than a model's can be.") from None
    except ValueError as error:
        raise ModelFormatError(f"The file is truncated, or is not JSON: {error}") from None
    if _needs_checksum(document) and not checksum.is_intact(data, document.pop(checksum.FIELD, 0)):
        raise ModelFormatError(
            "The file is damaged, or was edited: its content does not match its checksum."
        )
    return document


def _needs_checksum(document: Any) -> bool:
    """Another format, a newer version, and an older one with a checksum, are refused later."""
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        return False
    version = document.get("format_version")
    return type(version) is int and _FIRST_VERSION_WITH_CHECKSUM <= version <= FORMAT_VERSION


def require(condition: Any, problem: str) -> None:
    if not condition:
        raise ModelFormatError(f"The model is invalid: {problem}.")


def record(value: Any, name: str, *keys: str) -> list[Any]:
    """Return the values of an object that has exactly these keys."""
    require(isinstance(value, dict), f"{name} is not an object")
    require(value.keys() == set(keys), f"{name} must have exactly the fields {', '.join(keys)}")
    return [value[key] for key in keys]


def is_scalar(value: Any, *types: type) -> bool:
    return type(value) in types and (type(value) is not float or math.isfinite(value))


def items(value: Any, name: str, *types: type) -> list[Any]:
    """Return a list whose items are all finite values of these types."""
    require(type(value) is list, f"{name} is not a list")
    found = set(map(type, value))
    is_finite = float not in found or all(is_scalar(item, *types) for item in value)
    require(found <= set(types) and is_finite, f"{name} has an item of the wrong type")
    return list(value)


def narrowed(values: AnyArray) -> AnyArray:
    """Return the same numbers in the narrowest type that holds them, to keep pickles small."""
    with np.errstate(over="ignore"):
        narrower = (values.astype(each) for each in _NARROW_TYPES.get(values.dtype.kind, ()))
        return next((each for each in narrower if np.array_equal(each, values)), values)


def array(value: Any, name: str, dtype: Any, length: int | None = None) -> AnyArray:
    """Return a new, finite 1-D array from a list or a packed one (a file's), or from an array."""
    dtype = np.dtype(dtype)
    if isinstance(value, dict):
        value = _unpack(value, name)
    if isinstance(value, np.ndarray):
        kinds = dtype, *_NARROW_TYPES.get(dtype.kind, ())
        is_listed = any(np.can_cast(value.dtype, each, "equiv") for each in kinds)
        is_right = value.ndim == 1 and is_listed and np.can_cast(value.dtype, dtype)
    else:
        is_right = type(value) is list and set(map(type, value)) <= _ITEM_TYPES[dtype.kind]
    require(is_right, f"{name} is not a list of {dtype.name}")
    require(length in (None, len(value)), f"{name} has {len(value)} items instead of {length}")
    try:
        with np.errstate(over="ignore"):
            result = np.array(value, dtype)
    except OverflowError:
        raise ModelFormatError(f"The model is invalid: {name} overflows {dtype.name}.") from None
    require(dtype.kind != "f" or np.isfinite(result).all(), f"{name} is not finite")
    return result


def _unpack(document: dict[str, Any], name: str) -> AnyArray:
    kind, text = record(document, name, "type", "base64")
    require(kind in checksum.PACKED_TYPES and type(text) is str, f"{name} is malformed")
    try:
        data = binascii.a2b_base64(text, strict_mode=True)
        values = np.frombuffer(data, "u1" if kind == "bool" else np.dtype(kind).newbyteorder("<"))
    except ValueError:
        raise ModelFormatError(f"The model is invalid: {name} is not {kind} in base64.") from None
    return values != 0 if kind == "bool" else values
