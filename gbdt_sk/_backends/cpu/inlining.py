"""Functions that kernels call.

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
from numba.extending import lower_builtin

Function = TypeVar("Function", bound=Callable[..., Any])


class _Unassembled(JITCodeLibrary):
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
