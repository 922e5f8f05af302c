"""numba's typing and target contexts, less the work that they repeat or that kernels do not need.

These are private instances, so nothing changes for other users of numba in the process. Neither
calls LLVM, whose lock the assembling thread holds.
"""

import functools
import operator
from typing import Any

import numpy as np
from numba import types
from numba.core import callconv, cpu, typing
from numba.core.registry import cpu_target
from numba.extending import models, register_model


class _Function(types.Function):
    """numba would try dozens of templates again for every `+`."""

    @functools.cache  # noqa: B019 - types live as long as the process
    def _type_call(self, context: Any, arguments: tuple[Any, ...]) -> Any:
        return super().get_call_type(context, arguments, {})

    def get_call_type(self, context: Any, arguments: Any, keywords: Any) -> Any:
        if keywords:
            return super().get_call_type(context, arguments, keywords)
        return self._type_call(context, tuple(arguments))


register_model(_Function)(models.OpaqueModel)


@functools.cache
def _remembering(function_type: Any) -> _Function:
    return _Function(function_type.templates)


def is_tuple_item(items: Any, index: Any) -> bool:
    """numba would compile a function for each such item."""
    return isinstance(items, types.BaseTuple) and isinstance(index, types.IntegerLiteral)


class _TypingContext(typing.Context):
    def resolve_value_type(self, value: Any) -> Any:
        # numba would compile `int` as a function of its own, for each type.
        found = super().resolve_value_type(np.int64 if value is int else value)
        return _remembering(found) if type(found) is types.Function else found

    def resolve_function_type(self, function: Any, arguments: Any, keywords: Any) -> Any:
        if function is operator.getitem and is_tuple_item(*arguments):
            items, index = arguments
            return items[index.literal_value](items, index)
        if callable(function) and not isinstance(function, types.Type):  # an operator
            function = self.resolve_value_type(function)
        if isinstance(function, _Function):
            return function.get_call_type(self, arguments, keywords)
        return super().resolve_function_type(function, arguments, keywords)


class _TargetContext(cpu.CPUContext):
    enable_boundscheck = False

    def __init__(self) -> None:
        # It shares the tables of numba's own context, where overloads are entered.
        self.__dict__.update(vars(cpu_target.target_context), typing_context=_TypingContext())
        self.error_model = callconv.create_error_model("numpy", self)

    def subtarget(self, **_: Any) -> Any:
        return self  # a function's own would hold its Python objects, and kernels have none

    @functools.cache  # noqa: B019 - there is one context
    def get_function(self, *arguments: Any, **options: Any) -> Any:
        return super().get_function(*arguments, **options)

    def get_abi_sizeof(self, llvm_type: Any) -> int:
        return 0  # only debugging information asks

    def post_lowering(self, module: Any, library: Any) -> None:
        pass  # kernels do not link numba's run time


target_context = functools.cache(_TargetContext)
