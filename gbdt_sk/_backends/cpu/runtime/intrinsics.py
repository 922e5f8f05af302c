"""Machine operations that numba lacks. All are portable LLVM; none needs one kind of processor."""

import sys
from itertools import chain
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_I8, _I32, _I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_YIELD = "SwitchToThread" if sys.platform == "win32" else "sched_yield"


@intrinsic
def advance(typing: Any, pointer: Any, count: Any) -> Any:
    """Return `pointer + count`, in items."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.gep(args[0], [args[1]], inbounds=True)

    return pointer(pointer, types.int64), generate


@intrinsic
def pointer_at(typing: Any, address: Any, dtype: Any) -> Any:
    """Return a pointer to items of a NumPy scalar type, from an address or another pointer."""
    result = types.CPointer(dtype.instance_type)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        convert = builder.bitcast if isinstance(address, types.CPointer) else builder.inttoptr
        return convert(args[0], context.get_value_type(result))

    return result(address, dtype), generate


@intrinsic(prefer_literal=True)
def stack_array(typing: Any, size: Any, dtype: Any) -> Any:
    """Return uninitialised memory of constant size, valid until the calling function returns."""
    if not isinstance(size, types.IntegerLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        item = context.get_data_type(dtype.instance_type)
        with builder.goto_entry_block():
            memory = builder.alloca(ir.ArrayType(item, size.literal_value))
            memory.align = 64
        return builder.bitcast(memory, item.as_pointer())

    return types.CPointer(dtype.instance_type)(size, dtype), generate


def _prefetcher(locality: int) -> Any:
    def fetch(typing: Any, pointer: Any, index: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
            address = builder.bitcast(builder.gep(args[0], [args[1]]), _I8.as_pointer())
            prototype = ir.FunctionType(ir.VoidType(), [address.type, _I32, _I32, _I32])
            function = cgutils.get_or_insert_function(builder.module, prototype, "llvm.prefetch.p0")
            builder.call(function, [address, _I32(0), _I32(locality), _I32(1)])

        return types.void(pointer, types.int64), generate

    return intrinsic(fetch)


# Each takes (pointer, index), and fetches into the first or the second level of the cache.
prefetch, prefetch_far = _prefetcher(3), _prefetcher(2)


@intrinsic
def opaque(typing: Any, word: Any) -> Any:
    """Return the word, which the optimiser must then use as it is and not work out afresh."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.asm(ir.FunctionType(_I64, [_I64]), "", "=r,0", args, side_effect=False)

    return types.int64(types.int64), generate


@intrinsic
def store_selected(typing: Any, target: Any, source: Any, mask: Any) -> Any:
    """Copy those of eight 32-bit items whose bits are set, and return how many they are.

    All eight places of the target are written, in one store.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (target, source, mask), vector = args, ir.VectorType(_I32, 8)
        orders = [sorted(range(8), key=lambda at: not each >> at & 1) for each in range(256)]
        table = context.insert_const_bytes(builder.module, bytes(chain(*orders)), "selections")
        address = builder.gep(builder.bitcast(table, _I64.as_pointer()), [mask])
        order = builder.bitcast(builder.load(address, align=1), ir.VectorType(_I8, 8))
        order, moved = builder.zext(order, vector), vector(None)
        items = builder.load(builder.bitcast(source, vector.as_pointer()), align=4)
        for place in map(_I32, range(8)):
            item = builder.extract_element(items, builder.extract_element(order, place))
            moved = builder.insert_element(moved, item, place)
        builder.store(moved, builder.bitcast(target, vector.as_pointer()), align=4)
        return builder.ctpop(mask)

    return types.int64(target, source, types.int64), generate


PRODUCT_ROWS, PRODUCT_COLUMNS = 6, 8


@intrinsic
def add_outer_products(
    typing: Any, sums: Any, left: Any, right: Any, stride: Any, count: Any
) -> Any:
    """Add `count` outer products into a 6 x 8 block that stays in registers meanwhile.

    All three matrices have rows `stride` apart. Multiply-adds are fused where that is faster.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        sums, left, right, stride, count = args
        vector = ir.VectorType(ir.DoubleType(), PRODUCT_COLUMNS)
        multiply_add = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector, [vector] * 3), "llvm.fmuladd.v8f64"
        )

        def row_of(matrix: Any, row: Any) -> Any:
            return builder.gep(matrix, [builder.mul(row, stride)])

        def load_vector(address: Any) -> Any:
            return builder.load(builder.bitcast(address, vector.as_pointer()), align=8)

        addresses = [row_of(sums, _I64(row)) for row in range(PRODUCT_ROWS)]
        running = [cgutils.alloca_once_value(builder, load_vector(each)) for each in addresses]
        with cgutils.for_range(builder, count) as loop:
            right_row, left_row = load_vector(row_of(right, loop.index)), row_of(left, loop.index)
            for row, total in enumerate(running):
                factor = builder.load(builder.gep(left_row, [_I64(row)]))
                factors = builder.insert_element(vector(None), factor, _I32(0))
                every_lane = ir.VectorType(_I32, PRODUCT_COLUMNS)(None)
                factors = builder.shuffle_vector(factors, factors, every_lane)
                added = builder.call(multiply_add, [factors, right_row, builder.load(total)])
                builder.store(added, total)
        for address, total in zip(addresses, running, strict=True):
            as_vector = builder.bitcast(address, vector.as_pointer())
            builder.store(builder.load(total), as_vector, align=8)

    return types.void(sums, left, right, types.int64, types.int64), generate


def _atomic(operation: str) -> Any:
    def update(typing: Any, pointer: Any, index: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            address = builder.gep(args[0], [args[1]])
            return builder.atomic_rmw(operation, address, args[2], "seq_cst")

        return types.int64(types.CPointer(types.int64), types.int64, types.int64), generate

    return intrinsic(update)


# Each takes (pointer, index, value) and returns the old value.
atomic_add = _atomic("add")
atomic_max = _atomic("max")
atomic_swap = _atomic("xchg")


@intrinsic
def atomic_load(typing: Any, pointer: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(builder.gep(args[0], [args[1]]), "acquire", 8, typ=_I64)

    return types.int64(types.CPointer(types.int64), types.int64), generate


@intrinsic
def atomic_store(typing: Any, pointer: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store_atomic(args[2], builder.gep(args[0], [args[1]]), "release", 8)

    return types.void(types.CPointer(types.int64), types.int64, types.int64), generate


@intrinsic
def yield_core(typing: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        prototype = ir.FunctionType(_I32, [])
        builder.call(cgutils.get_or_insert_function(builder.module, prototype, _YIELD), [])

    return types.void(), generate


@intrinsic
def struct_address(typing: Any, struct: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ptrtoint(args[0], _I64)

    return types.int64(struct), generate


@intrinsic
def call_kernel(typing: Any, kernel: Any, state: Any, task: Any) -> Any:
    """Call by address, so that the callee is not compiled again into the caller."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        prototype = ir.FunctionType(ir.VoidType(), [_I64, _I64])
        builder.call(builder.inttoptr(args[0], prototype.as_pointer()), args[1:])

    return types.void(types.int64, types.int64, types.int64), generate


@intrinsic
def lowest_bit(typing: Any, word: Any) -> Any:
    """Return the position of the lowest bit that is set. There must be one."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(1))

    return types.int64(types.int64), generate
