# mypy: disable-error-code="empty-body"
"""Declarations of machine operations that numba lacks. `compiler/operations.py` emits them."""

from typing import Any

from gbdt_sk._backends.structs import Int64, Pointer, Struct

PRODUCT_ROWS, PRODUCT_COLUMNS = 6, 8


def advance(pointer: Any, count: Any) -> Any:
    """Return `pointer + count`, in items."""


def pointer_at(address: Any, dtype: Any) -> Any:
    """Return a pointer to items of a NumPy scalar type, from an address or another pointer."""


def stack_array(size: int, dtype: Any) -> Any:
    """Return uninitialised memory of constant size, valid until the calling function returns."""


def struct_address(struct: Struct) -> int:
    """Return where a struct lies."""


def call_kernel(kernel: int, state: int, task: int) -> None:
    """Call by `Kernel.address`, so that the callee is not compiled again into the caller."""


def prefetch(pointer: Pointer[Any], index: int) -> None:
    """Fetch an item into the first level of the cache."""


def prefetch_far(pointer: Pointer[Any], index: int) -> None:
    """Fetch an item into the second level of the cache."""


def opaque(word: int) -> int:
    """Return the word, which the optimiser must then use as it is and not work out afresh."""


def interleave(count: int) -> None:
    """As the last line of a loop that vectorises, have it work on so many vectors at once."""


def count_bits(word: Any) -> int:
    """Return how many bits are set."""


def store_selected(target: Pointer[Any], source: Pointer[Any], mask: int) -> int:
    """Copy those of eight 32-bit items whose bits are set, and return how many they are.

    All eight places of the target are written, in one store.
    """


def add_outer_products(
    sums: Pointer[Any], left: Pointer[Any], right: Pointer[Any], stride: int, count: int
) -> None:
    """Add `count` outer products into a 6 x 8 block that stays in registers meanwhile.

    All three matrices have rows `stride` apart. Multiply-adds are fused where that is faster.
    """


def add_moments(
    sums: Pointer[Int64], factors: Pointer[Any], hessian: float, gradient: float
) -> None:
    """Add a row to a leaf's `LinearLeaves.moments`, as vectors, each rounded by `round_moment`."""


def move_by_tests(tests: Any, count: int, columns: Any, stride: int, numbers: Any) -> None:
    """Take a tile's rows through `RangeTest`s that each move the rows of one node."""


def set_bits_by_tests(tests: Any, count: int, columns: Any, stride: int, numbers: Any) -> None:
    """Take a tile's rows through `RangeTest`s that each set a bit of a row's number."""


def atomic_add(pointer: Pointer[Int64], index: int, value: Any) -> Any:
    """Add to an item, and return what it was."""


def atomic_max(pointer: Pointer[Int64], index: int, value: int) -> int:
    """Raise an item to the value, and return what it was."""


def atomic_swap(pointer: Pointer[Int64], index: int, value: int) -> int:
    """Replace an item, and return what it was."""


def atomic_load(pointer: Pointer[Int64], index: int) -> int:
    """Read an item, with acquire ordering."""


def atomic_store(pointer: Pointer[Int64], index: int, value: int) -> None:
    """Write an item, with release ordering."""


def yield_core() -> None:
    """Let another thread run."""
