"""The IR that takes a tile of rows through a tree's `RangeTest`s, in vector registers."""

from functools import partial
from typing import Any

from llvmlite import ir
from numba.core import cgutils
from numba.types import int64, void

from gbdt_sk._backends.cpu.compiler.assembly import VECTOR_BYTES
from gbdt_sk._backends.cpu.compiler.operations import broadcast, define
from gbdt_sk._backends.cpu.runtime import intrinsics
from gbdt_sk._backends.layout import TESTED_ROWS, RangeTest

_BYTE, _WORD, _INDEX = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_REGISTERS = 8  # hold the rows that are tested at once


def _type_call(tests: Any, count: Any, columns: Any, stride: Any, numbers: Any) -> Any:
    return void(tests, int64, columns, int64, numbers)


def _generate(sets_bits: bool, context: Any, builder: Any, signature: Any, args: Any) -> None:
    """Emit a loop for each width of register. The optimiser keeps the one that applies."""
    (tests, count, columns, stride, numbers), module = args, builder.module
    constant = module.globals.get(VECTOR_BYTES) or ir.GlobalVariable(module, _INDEX, VECTOR_BYTES)
    for width in (16, 32, 64):
        vector = ir.VectorType(_BYTE, _REGISTERS * width)
        with (
            builder.if_then(builder.icmp_signed("==", builder.load(constant), _INDEX(width))),
            cgutils.for_range(builder, _INDEX(TESTED_ROWS // vector.count)) as part,
        ):
            first_row = builder.mul(part.index, _INDEX(vector.count))
            rows = [builder.gep(each, [first_row]) for each in (columns, numbers)]
            _emit_tests(builder, vector, sets_bits, tests, count, stride, *rows)


def _emit_tests(
    builder: Any,
    vector: Any,
    sets_bits: bool,
    tests: Any,
    count: Any,
    stride: Any,
    columns: Any,
    leaves: Any,
) -> None:
    fields: Any = RangeTest.dtype.fields
    numbers = cgutils.alloca_once_value(builder, vector(None))
    with cgutils.for_range(builder, count) as loop:
        test = builder.bitcast(builder.gep(tests, [loop.index]), _BYTE.as_pointer())

        def load(name: str, item_type: Any) -> Any:
            address = builder.gep(test, [_INDEX(fields[name][1])])
            return builder.load(builder.bitcast(address, item_type.as_pointer()))

        def lanes_of(name: str) -> Any:
            return broadcast(builder, load(name, _BYTE), vector.count)

        column = builder.mul(builder.zext(load("column", _WORD), _INDEX), stride)
        address = builder.bitcast(builder.gep(columns, [column]), vector.as_pointer())
        bins = builder.load(address, align=1)
        moves = builder.icmp_signed("<", builder.add(bins, lanes_of("shift")), lanes_of("limit"))
        before, right = builder.load(numbers), lanes_of("right")
        if sets_bits:
            after = builder.or_(before, builder.select(moves, right, vector(None)))
        else:
            is_here = builder.icmp_unsigned("==", before, lanes_of("node"))
            after = builder.select(builder.and_(moves, is_here), right, before)
        builder.store(after, numbers)
    builder.store(builder.load(numbers), builder.bitcast(leaves, vector.as_pointer()), align=1)


define(intrinsics.move_by_tests, _type_call)(partial(_generate, False))
define(intrinsics.set_bits_by_tests, _type_call)(partial(_generate, True))
