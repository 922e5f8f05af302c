"""Functions that kernels call, those of `maths` among them.

`numba.njit` would optimise and assemble each of them alone, and again within every caller, which
doubles the time to compile. These are only translated, and the kernel is optimised once, whole.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from numba import types
from numba.core import compiler
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, type_callable

from gbdt_sk._backends import maths
from gbdt_sk._backends.maths.primitives import bits_of, float_from_bits, greater, lesser, quotient

_LARGE_MATHS = ("shuffled_position", "may_interact", "run_reaching")

Function = TypeVar("Function", bound=Callable[..., Any])


class _Unassembled(JITCodeLibrary):
    """A library that is only linked into others, so it skips its own last stages."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


@functools.cache
def _translate(function: Callable[..., Any], arguments: tuple[Any, ...], inlines: bool) -> Any:
    flags, target = compiler.Flags(), cpu_target.target_context
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.forceinline, flags.no_rewrites = inlines, True
    flags.error_model, flags.nrt = "numpy", False
    library = _Unassembled(target.codegen(), function.__name__)
    typing = cpu_target.typing_context
    return compiler.compile_extra(typing, target, function, arguments, None, flags, {}, library)


def inline(function: Function) -> Function:
    """Mark a function that kernels call, with positional arguments. It is copied into each call."""
    return _register(function, inlines=True)


def subroutine(function: Function) -> Function:
    """Like `inline`, for a function so large that its copies would slow compiling."""
    return _register(function, inlines=False)


def _register(function: Function, inlines: bool) -> Function:
    class Template(AbstractTemplate):
        """Types a call by translating the function for its arguments."""

        key = function

        def generic(self, arguments: Any, _: Any) -> Any:
            # One translation serves every constant.
            return _translate(function, tuple(map(types.unliteral, arguments)), inlines).signature

    infer_global(function, types.Function(Template))

    @lower_builtin(function, types.VarArg(types.Any))
    def call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        translated = _translate(function, signature.args, inlines)
        context.add_linking_libs([translated.library])
        return context.call_internal(builder, translated.fndesc, signature, arguments)

    return function


def _reinterpret(function: Callable[..., Any], source: Any, result: Any) -> None:
    def typer(value: Any) -> Any:
        is_narrow = value == types.float32
        return result(source) if is_narrow == (source == types.float32) else None

    type_callable(function)(lambda typing: typer)

    @lower_builtin(function, source)
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(result))


def _choose(function: Callable[..., Any], comparison: str) -> None:
    """For float64 and signed integers. Unlike `min` and `max`, it costs no compilation."""

    @type_callable(function)
    def make_typer(typing: Any) -> Any:
        def typer(first: Any, second: Any) -> Any:
            common = typing.unify_types(types.unliteral(first), types.unliteral(second))
            return common(common, common)

        return typer

    @lower_builtin(function, types.Number, types.Number)
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        is_float = signature.return_type == types.float64
        compare = builder.fcmp_ordered if is_float else builder.icmp_signed
        return builder.select(compare(comparison, *args), *args)


_reinterpret(bits_of, types.float64, types.int64)
_reinterpret(bits_of, types.float32, types.int32)
_reinterpret(float_from_bits, types.int64, types.float64)
_choose(lesser, "<")
_choose(greater, ">")
inline(quotient)
for _function in maths.FUNCTIONS:
    _register(_function, inlines=_function.__name__ not in _LARGE_MATHS)
