"""numba's lowering of a typed function, with shorter IR for what kernels do most.

Every line of IR costs time twice: in Python to write it, and in LLVM to fold it away.
"""

from typing import Any

from numba import types
from numba.core import cgutils, lowering

from gbdt_sk._backends.cpu.compiler.contexts import is_tuple_item


class Lowering(lowering.Lower):
    def post_block(self, block: Any) -> None:
        super().post_block(block)
        if hints := getattr(self.builder.block, "loop_hints", None):
            self.builder.block.terminator.set_metadata("llvm.loop", hints)

    def lower_binop(self, result_type: Any, expression: Any, operation: Any) -> Any:
        """numba would first look for three ways to fold a constant operand."""
        context, signature = self.context, self.fndesc.calltypes[expression]
        operands = map(self._cast_var, (expression.lhs, expression.rhs), signature.args)
        function = context.typing_context.resolve_value_type(operation)
        exact = function.get_call_type(context.typing_context, signature.args, {})
        result = context.get_function(function, exact)(self.builder, tuple(operands))
        return context.cast(self.builder, result, signature.return_type, result_type)

    def lower_getitem(self, result_type: Any, expression: Any, *operands: Any) -> Any:
        items, _, signature = operands
        if not is_tuple_item(*signature.args):
            return super().lower_getitem(result_type, expression, *operands)
        item = self.builder.extract_value(self.loadvar(items.name), signature.args[1].literal_value)
        return self.context.cast(self.builder, item, signature.return_type, result_type)

    def lower_expr(self, result_type: Any, expression: Any) -> Any:
        """A loop over a range takes 20 lines here. numba's, which counts its turns, takes 130."""
        if expression.op == "call" and isinstance(result_type, types.RangeType):
            fields = self._make_range(result_type.dtype, expression.args)
        elif expression.op == "getiter" and isinstance(result_type, types.RangeIteratorType):
            start, stop, step = self._fields_of(expression.value)
            index = cgutils.alloca_once_value(self.builder, start)
            fields = [index, stop, step, index]  # numba's struct has a count in the last place
        elif expression.op == "iternext" and self._is_range_iterator(expression.value):
            fields = self._take_turn(*self._fields_of(expression.value))
        else:
            return super().lower_expr(result_type, expression)
        return cgutils.make_anonymous_struct(self.builder, fields)

    def _is_range_iterator(self, variable: Any) -> bool:
        return isinstance(self.typeof(variable.name), types.RangeIteratorType)

    def _fields_of(self, variable: Any) -> list[Any]:
        return cgutils.unpack_tuple(self.builder, self.loadvar(variable.name), 3)

    def _make_range(self, integer: Any, arguments: list[Any]) -> list[Any]:
        """Return the start, the stop and the step."""
        if not integer.signed:
            raise TypeError("A kernel's range must be of signed integers.")
        given = [self._cast_var(each, integer) for each in arguments]
        zero, one = map(given[0].type, (0, 1))
        return [zero, *given, one] if len(given) == 1 else [*given, one][:3]

    def _take_turn(self, index: Any, stop: Any, step: Any) -> list[Any]:
        """Return the loop's next value, and whether it is in range."""
        builder, value = self.builder, self.builder.load(index)
        builder.store(builder.add(value, step, flags=["nsw"]), index)
        below, above = (builder.icmp_signed(each, value, stop) for each in "<>")
        return [value, builder.select(builder.icmp_signed(">", step, step.type(0)), below, above)]
