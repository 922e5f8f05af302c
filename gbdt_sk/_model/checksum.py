"""A document as JSON text that ends with its own checksum.

The checksum is the SHA-256 of the compact text of all the other fields. So it notices damage, and
not a change of layout. It is no signature: whoever edits a file can compute it again.
"""

import base64
import hashlib
import json
from typing import Any

import numpy as np

FIELD = "checksum"
PACKED_TYPES = "bool", "uint8", "int16", "int32", "int64", "float32", "float64"
_MAX_LISTED = 1024


def to_json(document: dict[str, Any]) -> bytes:
    body = _compact(document)
    return body[:-1] + _ending(hashlib.sha256(body).hexdigest())


def is_intact(data: bytes, checksum: Any) -> bool:
    """Whether a JSON object has the content that the value of its checksum field says."""
    if not (isinstance(checksum, str) and checksum.isascii()):
        return False
    digest = hashlib.sha256(memoryview(data)[: -len(_ending(checksum))])
    digest.update(b"}")
    if data.endswith(_ending(checksum)) and digest.hexdigest() == checksum:
        return True
    # An editor or a formatter may have laid the same content out anew.
    try:
        document = json.loads(data.decode("utf-8-sig"), parse_float=_float_as_written)
        del document[FIELD]
        return hashlib.sha256(_compact(document)).hexdigest() == checksum
    except (ValueError, RecursionError):
        return False


def _compact(document: dict[str, Any]) -> bytes:
    text = json.dumps(
        document,
        ensure_ascii=False,
        allow_nan=False,
        separators=(",", ":"),
        default=_write_array,
    )
    return text.encode("utf-8", "backslashreplace")  # a lone surrogate becomes its JSON escape


def _write_array(values: Any) -> Any:
    """A long list would be slow to parse, so it is packed as bytes."""
    if len(values) <= _MAX_LISTED or values.dtype.name not in PACKED_TYPES:
        return np.ndarray.tolist(values)
    if not np.isfinite(values).all():
        raise ValueError("A model file cannot hold a number that is not finite.")
    data = values.astype(values.dtype.newbyteorder("<"), copy=False).tobytes()
    return {"type": values.dtype.name, "base64": base64.b64encode(data).decode()}


def _ending(checksum: str) -> bytes:
    return f',"{FIELD}":"{checksum}"}}'.encode()


def _float_as_written(text: str) -> float:
    """A changed 17th digit can give the same float, and is damage all the same."""
    number = float(text)
    if repr(number) != text:
        raise ValueError(text)
    return number
