"""The kernels as one CUDA source text. CuPy's cache would not see a change to an included file."""

import functools
import re
from importlib import resources
from itertools import chain
from types import ModuleType
from typing import Any

from gbdt_sk._backends import layout, linear_layout, maths
from gbdt_sk._backends.cuda import state
from gbdt_sk._backends.cuda.runtime.translate import c_type, cuda_name, translate
from gbdt_sk._backends.maths.links import softmax_derivatives
from gbdt_sk._backends.scored import LossKernel
from gbdt_sk._backends.structs import Struct, dtype_of, is_struct
from gbdt_sk._data import weights

# A fused multiply-add rounds once where the CPU rounds twice.
OPTIONS = ("--std=c++17", "--fmad=false")

_LOSS_FILES = ("runtime/collectives", "losses")
_GROWING = "partition gradients histogram scan split symmetric sparse_search tree leaves transfers"
_FILES: tuple[str, ...] = (*_LOSS_FILES, "binning", "ranking", "predict/walk")
_FILES += tuple(f"grow/{name}" for name in (*_GROWING.split(), "best_first", "quantiles"))
_FILES += ("linear/matrix", "linear/sweep", "predict/shap")
# A file that only some fits need is a module of its own, compiled on first use.
CORE = "core"
MODULES: tuple[str, ...] = (CORE, "ranking", "grow/symmetric", "grow/sparse_search")
MODULES += ("grow/best_first", "grow/quantiles", "linear/matrix", "linear/sweep", "predict/shap")
# The kernels that read histograms are compiled again, with more sums, for the sketch of a tree
# with vector leaves.
SKETCH = "sketch"
SKETCH_FILES = (
    "grow/split",
    "grow/symmetric",
    "grow/sparse_search",
    "grow/tree",
    "grow/best_first",
)
MODULES += (SKETCH,)
# Only newer drivers and compilers take this one.
LOOP = "grow/loop"
_KERNEL = 'extern "C" __global__'
_SCALARS = {"i32": "int", "i64": "long long", "f64": "double", "u8": "unsigned char"}
_SCALARS |= {"u16": "unsigned short", "u32": "unsigned", "u64": "unsigned long long"}


def _declare_field(name: str, annotation: Any) -> str:
    extent = "".join(f"[{length}]" for length in dtype_of(annotation).shape)
    return f"{c_type(annotation)} {name}{extent};"


def _declare_struct(struct: type[Struct]) -> str:
    name, size = struct.__name__, struct.dtype.itemsize
    fields = " ".join(_declare_field(*field) for field in struct.fields.items())
    return f"struct {name} {{ {fields} }};\nstatic_assert(sizeof({name}) == {size});"


def _declarations(module: ModuleType) -> list[str]:
    """Declare a module's upper-case numbers and its structs."""
    lines = []
    for name, value in vars(module).items():
        if name.isupper() and name[0] != "_" and isinstance(value, int | float):
            lines.append(f"constexpr auto {name} = {value!r};")
        elif is_struct(value) and value.__module__ == module.__name__:
            lines.append(_declare_struct(value))
    return lines


def _read(file: str) -> str:
    text = (resources.files("gbdt_sk._backends.cuda") / f"{file}.cu").read_text(encoding="utf-8")
    return f'#line 1 "{file}.cu"\n{text}'


def _module_with(file: str) -> str:
    return file if file in MODULES else CORE


@functools.cache
def modules_of_kernels(is_sketch: bool = False) -> dict[str, str]:
    pattern = re.compile(_KERNEL + r" void (?:__launch_bounds__\(.*?\) )?(\w+)")
    return {
        name: SKETCH if is_sketch and file in SKETCH_FILES else _module_with(file)
        for file in _FILES
        for name in pattern.findall(_read(file))
    }


@functools.cache
def maths_source() -> str:
    """Return the shared types and `maths`. Nothing in this text needs a GPU."""
    parts = [f"using {short} = {name};" for short, name in _SCALARS.items()]
    parts += chain(*map(_declarations, (weights, layout, linear_layout)))
    parts += [_read("runtime/primitives"), '#line 1 "maths"']
    return "\n".join([*parts, *map(translate, maths.FUNCTIONS)])


def kernel_source(module: str | LossKernel) -> str:
    """Return the text of one of `MODULES`, or of a loss's `evaluate_loss` kernel.

    The kernels of other modules become templates that nothing uses, which cost no time.
    """
    parts = [maths_source(), *_declarations(state), f"#define IS_SKETCH {int(module == SKETCH)}"]
    if module == LOOP:
        return "\n".join([*parts, _read(LOOP)])
    for file in _FILES if isinstance(module, str) else _LOSS_FILES:
        is_used = file in SKETCH_FILES if module == SKETCH else _module_with(file) == module
        opening = _KERNEL if is_used else "template <int> __global__"
        parts += [_read(file).replace(_KERNEL, opening)]
    if isinstance(module, LossKernel):
        parts += [_define_loss(module), _read("loss_rows")]
    return "\n".join(parts)


def _define_loss(loss: LossKernel) -> str:
    """Define the macros that loss_rows.cu reads."""
    if loss.derivatives is None or loss.derivatives is softmax_derivatives:
        return "#define SOFTMAX" if loss.derivatives else ""
    name, reads_labels = cuda_name(loss.derivatives), int(loss.reads_labels)
    macros = f"#define LOSS {name}\n#define READS_LABELS {reads_labels}"
    return f"{translate(loss.derivatives)}\n{macros}"
