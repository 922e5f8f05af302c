"""Structs and pointers as numba's types."""

import operator
from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import lower_builtin, models, register_model

from gbdt_sk._backends.structs import dtype_of, is_struct, pointee


class _StructType(types.Record):
    """A record that may hold pointers. Numba's own also spells out every field in every symbol."""

    def __init__(self, title: str, members: list[Any], size: int) -> None:
        super().__init__(members, size, aligned=True)
        self.title = title

    def __repr__(self) -> str:
        return self.title

    @property
    def dtype(self) -> Any:
        return np.dtype((np.void, self.size))

    @property
    def mangling_args(self) -> tuple[str, tuple[()]]:
        return self.title, ()


class _StructPointer(types.CPointer):
    """Indexing gives a reference to the struct, not a copy."""


register_model(_StructType)(models.RecordModel)
register_model(_StructPointer)(models.PointerModel)


@lower_builtin(operator.getitem, _StructPointer, types.Integer)
def _struct_at(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    index = context.cast(builder, args[1], signature.args[1], types.int64)
    return builder.gep(args[0], [index], inbounds=True)


@lower_builtin(operator.setitem, _StructPointer, types.Integer, _StructType)
def _copy_struct(context: Any, builder: Any, signature: Any, args: Any) -> None:
    builder.store(builder.load(args[2]), _struct_at(context, builder, signature, args))


def numba_type(annotation: Any) -> Any:
    if (item := pointee(annotation)) is not None:
        return (_StructPointer if is_struct(item) else types.CPointer)(numba_type(item))
    if is_struct(annotation):
        members = [
            (name, {"type": numba_type(member), "offset": annotation.dtype.fields[name][1]})
            for name, member in annotation.fields.items()
        ]
        return _StructType(annotation.__name__, members, annotation.dtype.itemsize)
    return numba.from_dtype(dtype_of(annotation))
