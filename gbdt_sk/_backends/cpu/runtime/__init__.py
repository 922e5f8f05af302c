"""Declaring kernels, finding their machine code, and running them on threads. None needs numba."""

from gbdt_sk._backends.cpu.runtime.intrinsics import advance, stack_array
from gbdt_sk._backends.cpu.runtime.kernel import Kernel, inline, subroutine
