"""The instruction sets that kernels are compiled for, and the best that this processor has."""

import functools
import platform
import sys
from dataclasses import dataclass
from typing import Any

_V2 = "cx16 popcnt sahf sse3 sse4.1 sse4.2 ssse3"
_V3 = f"{_V2} avx avx2 bmi bmi2 f16c fma lzcnt movbe xsave"
_V4 = f"{_V3} avx512bw avx512cd avx512dq avx512f avx512vl"


@dataclass(frozen=True)
class InstructionSet:
    """A processor and its features, as LLVM names them."""

    name: str
    processor: str
    features: str = ""
    vector_bytes: int = 16
    is_shipped: bool = True

    def target_machine(self) -> Any:
        from llvmlite import binding

        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        binding.initialize_native_asmparser()
        return binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
            self.processor,
            ",".join(f"+{each}" for each in self.features.split()),
            opt=3,
            reloc="static" if self.processor.startswith("x86") else "pic",
            jit=True,
        )


# The best first. The last of each list runs on any such processor.
_X86 = (
    InstructionSet("x86-64-v4", "x86-64-v4", _V4, vector_bytes=64),
    InstructionSet("x86-64-v3", "x86-64-v3", _V3, vector_bytes=32),
    InstructionSet("x86-64-v2", "x86-64-v2", _V2),
    InstructionSet("x86-64", "x86-64", is_shipped=False),
)
_ARM = (InstructionSet("armv8-lse", "generic", "lse"), InstructionSet("armv8", "generic"))
_APPLE = (InstructionSet("apple-m1", "apple-m1"),)


def platform_sets() -> tuple[InstructionSet, ...]:
    from llvmlite import binding

    architecture = binding.get_process_triple().partition("-")[0]
    if architecture in ("aarch64", "arm64"):
        return _APPLE if sys.platform == "darwin" else _ARM
    return _X86 if architecture == "x86_64" else (InstructionSet(platform.machine(), ""),)


@functools.cache
def host_set() -> InstructionSet:
    from llvmlite import binding

    try:
        present = {name for name, is_there in binding.get_host_cpu_features().items() if is_there}
    except RuntimeError:  # LLVM cannot tell on every system
        present = set()
    return next(each for each in platform_sets() if present.issuperset(each.features.split()))
