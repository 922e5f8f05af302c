"""Translating a kernel, and each function that it calls, to LLVM's IR with numba.

`numba.cfunc` would run thirty passes over each function, optimise and assemble it alone, and do
that again within every caller. Kernels need few of the passes, and are optimised once, whole.
"""

import functools
import re
from collections.abc import Callable
from typing import Any, get_type_hints

from llvmlite import ir
from numba import types
from numba.core import bytecode, cgutils, compiler, funcdesc, interpreter, ssa, typed_passes
from numba.core.compiler_lock import global_compiler_lock
from numba.core.targetconfig import ConfigStack

from gbdt_sk._backends import maths
from gbdt_sk._backends.cpu.compiler import range_tests  # noqa: F401 - it defines operations
from gbdt_sk._backends.cpu.compiler.assembly import VECTOR_BYTES
from gbdt_sk._backends.cpu.compiler.contexts import target_context
from gbdt_sk._backends.cpu.compiler.lowering import Lowering
from gbdt_sk._backends.cpu.compiler.operations import define
from gbdt_sk._backends.cpu.compiler.struct_types import numba_type
from gbdt_sk._backends.cpu.runtime.kernel import CALLEES, Kernel
from gbdt_sk._backends.cpu.runtime.object_files import SYMBOL
from gbdt_sk._backends.maths.primitives import quotient

_LARGE_MATHS = ("shuffled_position", "may_interact", "run_reaching")
_INLINES = {each: each.__name__ not in _LARGE_MATHS for each in [*maths.FUNCTIONS, quotient]}
_GLOBAL_NAME = re.compile(r'@"([^"]+)"')


class _Interpreter(interpreter.Interpreter):
    def post_process(self, peepholes: Any, code: Any) -> Any:
        return code  # they rewrite `with`, dicts and starred calls, and kernels have none


class _Library:
    """Stands in for numba's library. All functions share one module, which LLVM never sees."""

    def __init__(self) -> None:
        self.module = ir.Module()
        self._texts: dict[str, str] = {}
        self._overloads: dict[Any, str] = {}

    def create_ir_module(self, name: str) -> Any:
        return self.module

    def add_ir_module(self, module: Any) -> None:
        """It is the shared one."""

    def add_linking_library(self, library: Any) -> None:
        """numba compiles some of Python's built-ins by its own slower route."""
        self._overloads[library] = str(library._get_module_for_linking())

    def extract(self, entry: str) -> list[str]:
        """Return a module of this function, as `SYMBOL`, and all that it uses. Overloads follow."""
        names = [entry]
        for name in names:
            if name not in self._texts:
                self._texts[name] = str(self.module.globals[name])
            used = dict.fromkeys(_GLOBAL_NAME.findall(self._texts[name]))
            names += [each for each in used if each not in (*names, VECTOR_BYTES)]
        text = "\n".join([*map(self._texts.__getitem__, names), *map(str, self.module.metadata)])
        return [text.replace(f'@"{entry}"', f"@{SYMBOL}"), *self._overloads.values()]


_LIBRARY = _Library()


def translate_kernel(kernel: Kernel) -> list[str]:
    """Return the texts of LLVM modules, for `assemble`."""
    with global_compiler_lock:
        for function, inlines in (_INLINES | CALLEES).items():
            _define_callee(function, inlines)
        context, module = target_context(), _LIBRARY.module
        context.refresh()
        arguments = numba_type(next(iter(get_type_hints(kernel.function).values()))), types.int64
        body = _translate(kernel.function, arguments, True)
        prototype = ir.FunctionType(ir.VoidType(), [*map(context.get_value_type, arguments)])
        entry = ir.Function(module, prototype, module.get_unique_name("entry"))
        builder = ir.IRBuilder(entry.append_basic_block())
        _call(context, builder, body, entry.args)
        builder.ret_void()
        return _LIBRARY.extract(entry.name)


@functools.cache
def _define_callee(function: Callable[..., Any], inlines: bool) -> None:
    def type_call(*arguments: Any) -> Any:
        # One translation serves every constant.
        body = _translate(function, tuple(map(types.unliteral, arguments)), inlines)
        return body.restype(*body.argtypes)

    @define(function, type_call)
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _call(context, builder, _translate(function, signature.args, inlines), arguments)


def _call(context: Any, builder: Any, body: Any, arguments: Any) -> Any:
    """Kernels raise nothing, so the status is not checked."""
    callee = builder.module.globals[body.mangled_name]
    result, error = (cgutils.alloca_once(builder, each.type.pointee) for each in callee.args[:2])
    packed = context.get_arg_packer(body.argtypes).as_arguments(builder, arguments)
    builder.call(callee, [result, error, *packed])
    return context.get_returned_value(builder, body.restype, builder.load(result))


@functools.cache
def _translate(function: Callable[..., Any], arguments: tuple[Any, ...], inlines: bool) -> Any:
    """Add the function to the library, and return numba's description of it."""
    context, flags = target_context(), compiler.Flags()
    flags.error_model, flags.nrt = "numpy", False
    with ConfigStack().enter(flags), context.push_code_library(_LIBRARY):
        identity = bytecode.FunctionIdentity.from_function(function)
        code = _Interpreter(identity).interpret(bytecode.ByteCode(identity))
        code = ssa.reconstruct_ssa(code)
        variables, result, calls, _ = typed_passes.type_inference_stage(
            context.typing_context, context, code, arguments, None
        )
        code = typed_passes.PreLowerStripPhis()._strip_phi_nodes(code)
        body = funcdesc.PythonFunctionDescriptor.from_specialized_function(
            code, variables, result, calls, context.mangler, inlines, False, ()
        )
        lower = Lowering(context, _LIBRARY, body, code, metadata={})
        lower.lower()
    lower.function.linkage = "internal"
    if not inlines:  # or LLVM would copy it into its only caller, and optimise it again there
        lower.function.attributes.add("noinline")
    return body
