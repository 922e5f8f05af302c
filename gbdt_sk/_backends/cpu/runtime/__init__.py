"""Compiling kernels with numba, and running them on threads."""

from gbdt_sk._backends.cpu.runtime.inlining import inline, subroutine
from gbdt_sk._backends.cpu.runtime.intrinsics import advance, stack_array
from gbdt_sk._backends.cpu.runtime.jit import Kernel
