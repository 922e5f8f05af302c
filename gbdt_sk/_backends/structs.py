"""C structs declared once, as annotated classes, for NumPy, numba and CUDA alike.

In Python a struct owns its memory and keeps alive the arrays that its pointers refer to. In a
kernel it is a reference to that memory, with the same field names.
"""

import typing
from typing import (
    Annotated,
    Any,
    ClassVar,
    Generic,
    Protocol,
    Self,
    TypeAlias,
    get_args,
    get_origin,
)

import numpy as np
from numpy.typing import NDArray

from gbdt_sk._utils import AnyArray, cached_property

Item = typing.TypeVar("Item")

UInt8: TypeAlias = Annotated[int, np.uint8]
UInt16: TypeAlias = Annotated[int, np.uint16]
Int32: TypeAlias = Annotated[int, np.int32]
UInt32: TypeAlias = Annotated[int, np.uint32]
Int64: TypeAlias = Annotated[int, np.int64]
UInt64: TypeAlias = Annotated[Any, np.uint64]
Float64: TypeAlias = Annotated[float, np.float64]


class Pointer(Generic[Item]):
    """A raw pointer in a kernel. Nothing checks its bounds."""

    def __getitem__(self, index: int) -> Item:
        raise TypeError("a Pointer can be read only inside a kernel")

    def __setitem__(self, index: int, value: Item) -> None:
        raise TypeError("a Pointer can be written only inside a kernel")


def pointee(annotation: Any) -> Any:
    """Return what a `Pointer[...]` annotation points to, or None for any other annotation."""
    return get_args(annotation)[0] if get_origin(annotation) is Pointer else None


def is_struct(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, Struct)


def dtype_of(annotation: Any) -> np.dtype[Any]:
    if pointee(annotation) is not None:
        return np.dtype(np.uint64)
    return annotation.dtype if is_struct(annotation) else np.dtype(get_args(annotation)[1])


def address_of(array: Any) -> int:
    """Return where a NumPy or CuPy array starts."""
    return array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr


class Arrays(Protocol):
    """Makes arrays on one device. NumPy itself is the host's."""

    def empty(self, shape: Any, dtype: Any = ..., /) -> Any: ...

    def zeros(self, shape: Any, dtype: Any = ..., /) -> Any: ...

    def ascontiguousarray(self, array: AnyArray, /) -> Any: ...


class Struct:
    """Base of all structs. Fields start as zero; a nested struct is copied when assigned."""

    fields: ClassVar[dict[str, Any]]
    dtype: ClassVar[np.dtype[Any]]
    _pointee_dtypes: ClassVar[dict[str, np.dtype[Any]]]
    _extents: ClassVar[dict[str, slice]]
    _zeros: ClassVar[dict[str, int]]
    _bytes: NDArray[np.uint8]
    memory: AnyArray

    def __init_subclass__(cls) -> None:
        hints = typing.get_type_hints(cls, include_extras=True)
        cls.fields = {k: v for k, v in hints.items() if k not in Struct.__annotations__}
        cls.dtype = np.dtype([(k, dtype_of(v)) for k, v in cls.fields.items()], align=True)
        placed = (cls.dtype.fields or {}).items()
        cls._extents = {k: slice(v[1], v[1] + v[0].itemsize) for k, v in placed}
        cls._zeros = {k: 0 for k, v in cls.fields.items() if get_origin(v) is Annotated}
        cls._pointee_dtypes = {k: dtype_of(pointee(v)) for k, v in cls.fields.items() if pointee(v)}

    def __init__(self, **values: Any) -> None:
        data = np.zeros(self.dtype.itemsize, np.uint8)
        self.__dict__.update(self._zeros, _bytes=data, memory=np.frombuffer(data, self.dtype))
        self.update(**values)

    def update(self, **values: Any) -> None:
        for name, value in values.items():
            self.__dict__[name] = value
            if name in self._pointee_dtypes:
                expected = self._pointee_dtypes[name]
                # CuPy holds structs as bytes.
                if value.dtype != expected and not (expected.names and value.dtype == np.uint8):
                    raise TypeError(f"{type(self).__name__}.{name} cannot point to {value.dtype}")
                self.memory[name] = address_of(value)
            elif isinstance(value, Struct):  # NumPy would copy it field by field
                self._bytes[self._extents[name]] = value._bytes
            else:
                self.memory[name] = value

    def copy(self) -> Self:
        """Return a struct that points to the same arrays."""
        return type(self)(**{k: v for k, v in vars(self).items() if k in self.fields})

    @cached_property
    def address(self) -> int:
        return self._bytes.ctypes.data

    def hold(self, array: Any) -> None:
        """Keep alive an array that a field has the bare address of, in place of the last such."""
        self.__dict__["_held"] = array

    def array(self, name: str) -> Any:
        """Return the array that a pointer field was given."""
        return self.__dict__[name]
