"""Compiling kernels to object code. Nothing else imports numba, and a wheel's user seldom needs it.

numba translates a kernel to LLVM's IR, in Python, while a second thread optimises and assembles the
kernels before it.
"""

import gc
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import metadata
from queue import SimpleQueue
from typing import TypeAlias

from gbdt_sk._backends.cpu.compiler.assembly import assemble
from gbdt_sk._backends.cpu.runtime import Kernel
from gbdt_sk._backends.cpu.runtime.instruction_sets import InstructionSet
from gbdt_sk._threads import for_each

_TESTED_NUMBA = "0.62 to 0.68"
_SWITCH_SECONDS = 0.0002

Compiled: TypeAlias = tuple[Kernel, InstructionSet, bytes]


def compile_kernels(kernels: Sequence[Kernel], sets: Sequence[InstructionSet]) -> list[Compiled]:
    translated: SimpleQueue[tuple[Kernel, list[str]] | None] = SimpleQueue()
    compiled: list[Compiled] = []

    def translate_all() -> None:
        try:
            for kernel in kernels:
                translated.put((kernel, _translate(kernel)))
        finally:
            translated.put(None)

    def assemble_all() -> None:
        for kernel, modules in iter(translated.get, None):
            compiled.extend((kernel, each, assemble(modules, each)) for each in sets)

    with _sharing_the_interpreter():
        for_each(lambda stage, _: stage(), [translate_all, assemble_all], n_threads=2)
    return compiled


@contextmanager
def _sharing_the_interpreter() -> Iterator[None]:
    """Spare LLVM's thread a long wait for the GIL at each call, and numba's the collector."""
    interval, collects = sys.getswitchinterval(), gc.isenabled()
    sys.setswitchinterval(min(interval, _SWITCH_SECONDS))
    gc.disable()
    try:
        yield
    finally:
        sys.setswitchinterval(interval)
        if collects:
            gc.enable()


def _translate(kernel: Kernel) -> list[str]:
    try:
        from gbdt_sk._backends.cpu.compiler.frontend import translate_kernel

        return translate_kernel(kernel)
    except Exception as error:  # some of numba's parts that it uses are private, and may change
        versions = [each.version for each in metadata.distributions(name="numba")] or ["(absent)"]
        raise RuntimeError(
            f"gbdt_sk cannot compile its kernels with numba {versions[0]}: {error!r}. Install "
            f"numba {_TESTED_NUMBA}, or a wheel of gbdt-sk, which has them compiled."
        ) from error
