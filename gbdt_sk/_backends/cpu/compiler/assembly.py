"""Optimising a kernel's IR, and assembling it for one instruction set."""

import sys
from typing import Any

from llvmlite import binding

from gbdt_sk._backends.cpu.runtime.instruction_sets import InstructionSet

# A constant that the IR may read, so that one translation serves every instruction set.
VECTOR_BYTES = "vector_bytes"
YIELD = "SwitchToThread" if sys.platform == "win32" else "sched_yield"
_ALLOWED = (YIELD, "sqrt")  # every process has them, and a square root is exactly rounded


def assemble(modules: list[str], instruction_set: InstructionSet) -> bytes:
    """Return object code for a kernel's module, and those that it calls into."""
    machine = instruction_set.target_machine()
    header = f'target triple = "{machine.triple}"\ntarget datalayout = "{machine.target_data}"\n'
    header += f"@{VECTOR_BYTES} = internal constant i64 {instruction_set.vector_bytes}\n"
    options = binding.create_pipeline_tuning_options(speed_level=3)
    options.loop_vectorization, options.slp_vectorization = True, False
    # Left to the garbage collector, the context might go before its module, which crashes.
    with (
        binding.create_context() as context,
        binding.parse_assembly(header + modules[0], context) as module,
        binding.create_pass_builder(machine, options) as passes,
    ):
        for text in modules[1:]:
            module.link_in(binding.parse_assembly(text, context))
        _make_selects(module, binding.create_pass_builder(machine, options))
        passes.getModulePassManager().run(module, passes)
        _check_calls([each.name for each in module.functions if each.is_declaration])
        return bytes(machine.emit_object(module))


def _make_selects(module: Any, builder: Any) -> None:
    """Turn `a if c else b` into a select, which vectorises.

    The usual passes would first sink the work of `a` into its branch, where it then stays.
    """
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, builder)


def _check_calls(names: list[str]) -> None:
    """A later process might lack any other function, and the loader would then abort."""
    for name in names:
        if name not in _ALLOWED and not name.startswith("llvm."):
            raise RuntimeError(f"A kernel may call no library, but one calls {name}.")
