"""A kernel's CUDA source, as one text. CuPy's cache would not see a change to an included file."""

import functools
import re
from collections.abc import Collection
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
_FILES += ("linear/matrix", "linear/sweep", "predict/shap", "predict/linear_leaves")
_LOOP_FILE = "grow/loop"  # only newer compilers can read it, so it stays out of the others' text
# The kernels that read histograms are compiled again, with more sums, for the sketch of a tree
# with vector leaves.
_SKETCH_FILES = ["grow/split", "grow/symmetric", "grow/sparse_search", "grow/tree"]
_SKETCH_FILES += ["grow/best_first"]
_KERNEL = 'extern "C" __global__'
_KERNEL_NAME = re.compile(_KERNEL + r"( void (?:__launch_bounds__\(.*?\) )?(\w+))")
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


@functools.cache
def _read(file: str) -> str:
    text = (resources.files("gbdt_sk._backends.cuda") / f"{file}.cu").read_text(encoding="utf-8")
    return f'#line 1 "{file}.cu"\n{text}'


@functools.cache
def kernel_files() -> dict[str, str]:
    """Return the file of each kernel but `evaluate_loss`."""
    files = (*_FILES, _LOOP_FILE)
    return {name: file for file in files for _, name in _KERNEL_NAME.findall(_read(file))}


def reads_sketch(name: str | LossKernel) -> bool:
    return isinstance(name, str) and kernel_files()[name] in _SKETCH_FILES


@functools.cache
def maths_source() -> str:
    """Return the shared types and `maths`. Nothing in this text needs a GPU."""
    parts = [f"using {short} = {name};" for short, name in _SCALARS.items()]
    parts += chain(*map(_declarations, (weights, layout, linear_layout)))
    parts += [_read("runtime/primitives"), '#line 1 "maths"']
    return "\n".join([*parts, *map(translate, maths.FUNCTIONS)])


def kernel_source(names: Collection[str], is_sketch: bool = False) -> str:
    """Return a text with these kernels. A file may use those before it."""
    own = {kernel_files()[name] for name in names}
    n_files = max((1 + _FILES.index(file) for file in own - {_LOOP_FILE}), default=0)
    return _join([*_FILES[:n_files], *own & {_LOOP_FILE}], names, is_sketch)


def loss_source(loss: LossKernel) -> str:
    """Return the text of a loss's `evaluate_loss` kernel."""
    return "\n".join([_join(_LOSS_FILES, (), False), _define_loss(loss), _read("loss_rows")])


def _join(files: Collection[str], names: Collection[str], is_sketch: bool) -> str:
    """Other kernels than `names` become templates that nothing uses, which cost no time."""

    def keep_or_hide(kernel: re.Match[str]) -> str:
        return kernel[0] if kernel[2] in names else f"template <int> __global__{kernel[1]}"

    parts = [maths_source(), *_declarations(state), f"#define IS_SKETCH {int(is_sketch)}"]
    return "\n".join([*parts, *(_KERNEL_NAME.sub(keep_or_hide, _read(file)) for file in files)])


def _define_loss(loss: LossKernel) -> str:
    """Define the macros that loss_rows.cu reads."""
    if loss.derivatives is None or loss.derivatives is softmax_derivatives:
        return "#define SOFTMAX" if loss.derivatives else ""
    return (
        f"{translate(loss.derivatives)}\n#define LOSS {cuda_name(loss.derivatives)}\n"
        f"#define READS_LABELS {loss.reads_labels:d}\n#define READS_BOUNDS {loss.reads_bounds:d}"
    )
