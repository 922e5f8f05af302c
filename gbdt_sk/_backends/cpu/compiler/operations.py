"""The IR of `runtime/intrinsics.py` and `maths/primitives.py`. None needs one kind of processor."""

from collections.abc import Callable
from itertools import chain
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin
from numba.types import float64, int64, void

from gbdt_sk._backends.cpu.compiler.assembly import YIELD
from gbdt_sk._backends.cpu.compiler.contexts import target_context
from gbdt_sk._backends.cpu.runtime import intrinsics
from gbdt_sk._backends.cpu.runtime.intrinsics import PRODUCT_COLUMNS, PRODUCT_ROWS
from gbdt_sk._backends.layout import N_FACTORS
from gbdt_sk._backends.maths import primitives
from gbdt_sk._backends.maths.linear_leaves import ROUNDER

_I8, _I32, _I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_WORDS = types.CPointer(int64)

# Takes numba's context, LLVM's builder, the call's signature and its arguments.
Generator: TypeAlias = Callable[[Any, Any, Any, Any], Any]


def define(
    function: Callable[..., Any], type_call: Callable[..., Any]
) -> Callable[[Generator], Any]:
    """Decorate what emits a call. `type_call` takes the arguments' types, and gives a signature."""

    class Template(AbstractTemplate):
        key = function
        prefer_literal = True

        def generic(self, arguments: Any, _: Any) -> Any:
            return type_call(*arguments)

    infer_global(function, types.Function(Template))
    return lower_builtin(function, types.VarArg(types.Any))


def _call_external(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    prototype = ir.FunctionType(result, [each.type for each in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, prototype, name), arguments)


def _type_bits(value: Any) -> Any:
    return types.int32(value) if value == types.float32 else int64(types.float64)


@define(primitives.bits_of, _type_bits)
@define(primitives.float_from_bits, lambda bits: types.float64(int64))
def _reinterpret(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.bitcast(args[0], context.get_value_type(signature.return_type))


def _define_choice(function: Callable[..., Any], comparison: str) -> None:
    """For float64 and signed integers. Unlike `min` and `max`, it costs no compilation."""

    def type_call(*arguments: Any) -> Any:
        common = target_context().typing_context.unify_types(*map(types.unliteral, arguments))
        return common(common, common)

    @define(function, type_call)
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        is_float = signature.return_type == types.float64
        compare = builder.fcmp_ordered if is_float else builder.icmp_signed
        return builder.select(compare(comparison, *args), *args)


_define_choice(primitives.lesser, "<")
_define_choice(primitives.greater, ">")


@define(intrinsics.advance, lambda pointer, count: pointer(pointer, int64))
def _advance(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.gep(args[0], [args[1]], inbounds=True)


def _type_pointer(first: Any, dtype: Any) -> Any:
    return types.CPointer(dtype.instance_type)(first, dtype)


@define(intrinsics.pointer_at, _type_pointer)
def _pointer_at(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    convert = builder.bitcast if isinstance(signature.args[0], types.CPointer) else builder.inttoptr
    return convert(args[0], context.get_value_type(signature.return_type))


@define(intrinsics.stack_array, _type_pointer)
def _stack_array(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    item = context.get_data_type(signature.return_type.dtype)
    with builder.goto_entry_block():
        memory = builder.alloca(ir.ArrayType(item, signature.args[0].literal_value))
        memory.align = 64
    return builder.bitcast(memory, item.as_pointer())


@define(intrinsics.struct_address, lambda struct: int64(struct))
def _struct_address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.ptrtoint(args[0], _I64)


@define(intrinsics.call_kernel, lambda *_: void(int64, int64, int64))
def _call_kernel(context: Any, builder: Any, signature: Any, args: Any) -> None:
    code = ir.FunctionType(ir.VoidType(), [_I64, _I64]).as_pointer()
    builder.call(builder.load(builder.inttoptr(args[0], code.as_pointer())), args[1:])


def _define_prefetch(function: Callable[..., Any], locality: int) -> None:
    @define(function, lambda pointer, index: void(pointer, int64))
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.bitcast(builder.gep(args[0], [args[1]]), _I8.as_pointer())
        options = map(_I32, (0, locality, 1))
        _call_external(builder, "llvm.prefetch.p0", ir.VoidType(), address, *options)


_define_prefetch(intrinsics.prefetch, 3)
_define_prefetch(intrinsics.prefetch_far, 2)


@define(intrinsics.opaque, lambda word: int64(int64))
def _opaque(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.asm(ir.FunctionType(_I64, [_I64]), "", "=r,0", args, side_effect=False)


@define(intrinsics.interleave, lambda count: void(count))
def _interleave(context: Any, builder: Any, signature: Any, args: Any) -> None:
    """A loop's hints go on the jump that ends it, which `Lowering` is yet to emit."""
    module, count = builder.module, _I32(signature.args[0].literal_value)
    hint = module.add_metadata(["llvm.loop.interleave.count", count])
    builder.block.loop_hints = hints = module.add_metadata([str(len(module.metadata))])
    hints.operands = hints, hint  # LLVM wants a loop's node to list itself first


@define(intrinsics.count_bits, lambda word: int64(int64))
def _count_bits(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.ctpop(args[0])


@define(primitives.lowest_bit, lambda word: int64(int64))
def _lowest_bit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.cttz(args[0], ir.IntType(1)(1))


@define(intrinsics.store_selected, lambda target, source, mask: int64(target, source, int64))
def _store_selected(context: Any, builder: Any, signature: Any, args: Any) -> Any:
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


def broadcast(builder: Any, value: Any, n_lanes: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, n_lanes)(None), value, _I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_I32, n_lanes)(None))


@define(intrinsics.add_outer_products, lambda *arguments: void(*arguments[:3], int64, int64))
def _add_outer_products(context: Any, builder: Any, signature: Any, args: Any) -> None:
    sums, left, right, stride, count = args
    vector = ir.VectorType(ir.DoubleType(), PRODUCT_COLUMNS)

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
            terms = broadcast(builder, factor, PRODUCT_COLUMNS), right_row, builder.load(total)
            builder.store(_call_external(builder, "llvm.fmuladd.v8f64", vector, *terms), total)
    for address, total in zip(addresses, running, strict=True):
        builder.store(builder.load(total), builder.bitcast(address, vector.as_pointer()), align=8)


def _define_atomic(function: Callable[..., Any], operation: str) -> None:
    @define(function, lambda *_: int64(_WORDS, int64, int64))
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.atomic_rmw(operation, builder.gep(args[0], [args[1]]), args[2], "seq_cst")


_define_atomic(intrinsics.atomic_add, "add")
_define_atomic(intrinsics.atomic_max, "max")
_define_atomic(intrinsics.atomic_swap, "xchg")


@define(intrinsics.atomic_load, lambda *_: int64(_WORDS, int64))
def _atomic_load(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.load_atomic(builder.gep(args[0], [args[1]]), "acquire", 8, typ=_I64)


@define(intrinsics.atomic_store, lambda *_: void(_WORDS, int64, int64))
def _atomic_store(context: Any, builder: Any, signature: Any, args: Any) -> None:
    builder.store_atomic(args[2], builder.gep(args[0], [args[1]]), "release", 8)


@define(intrinsics.yield_core, lambda: void())
def _yield_core(context: Any, builder: Any, signature: Any, args: Any) -> None:
    _call_external(builder, YIELD, _I32)


@define(intrinsics.add_moments, lambda sums, factors, *_: void(sums, factors, float64, float64))
def _add_moments(context: Any, builder: Any, signature: Any, args: Any) -> None:
    sums, factors, hessian, gradient = args

    def tail(pointer: Any, start: int, count: int, item: Any) -> Any:
        vector = ir.VectorType(item, count)
        return builder.bitcast(builder.gep(pointer, [_I64(start)]), vector.as_pointer())

    half = N_FACTORS // 2  # the later factors need only their own half, of the upper triangle
    whole, later = (
        builder.load(tail(factors, at, N_FACTORS - at, hessian.type), align=8) for at in (0, half)
    )
    weights = [
        builder.fmul(hessian, builder.load(builder.gep(factors, [_I64(at)])))
        for at in range(N_FACTORS)
    ]
    for row, weight in enumerate([*weights, gradient]):
        values = later if half <= row < N_FACTORS else whole
        count = values.type.count
        cells, rounder = (
            tail(sums, (row + 1) * N_FACTORS - count, count, _I64),
            values.type([ROUNDER] * count),
        )
        rounded = builder.fadd(builder.fmul(broadcast(builder, weight, count), values), rounder)
        bits = (builder.bitcast(each, ir.VectorType(_I64, count)) for each in (rounded, rounder))
        builder.store(builder.add(builder.load(cells, align=8), builder.sub(*bits)), cells, align=8)
