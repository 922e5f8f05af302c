"""The kernels as one CUDA source text. CuPy's cache would not see a change to an included file."""

import functools
import re
from importlib import resources
from types import ModuleType
from typing import Any

from gbdt_sk._backends import layout, linear_layout
from gbdt_sk._backends.cuda import state
from gbdt_sk._backends.structs import Struct, dtype_of, is_struct, pointee

# A fused multiply-add rounds once where the CPU rounds twice.
OPTIONS = ("--std=c++17", "--fmad=false")

_FILES = (
    "arithmetic",
    "collectives",
    "binning",
    "losses",
    "links",
    "ranking",
    "entries",
    "predict",
    "partition",
    "gradients",
    "histogram",
    "drawing",
    "scan",
    "split",
    "symmetric",
    "entry_search",
    "grow",
    "leaves",
    "transfers",
    "quantiles",
    "matrix",
    "sweep",
    "shap",
)
# A file that only some fits need is a module of its own, compiled on first use.
CORE = "core"
MODULES = (CORE, "ranking", "symmetric", "entry_search", "quantiles", "matrix", "sweep", "shap")
_KERNEL = 'extern "C" __global__'
_SCALARS = {
    "u16": "unsigned short",
    "u8": "unsigned char",
    "i32": "int",
    "u32": "unsigned",
    "i64": "long long",
    "u64": "unsigned long long",
    "f64": "double",
}


def _declare_field(name: str, annotation: Any) -> str:
    if pointee(annotation) is not None:
        return _declare_field(f"*{name}", pointee(annotation))
    if is_struct(annotation):
        return f"{annotation.__name__} {name};"
    dtype = dtype_of(annotation)
    extent = "".join(f"[{length}]" for length in dtype.shape)
    return f"{dtype.base.kind}{8 * dtype.base.itemsize} {name}{extent};"


def _declare_struct(struct: type[Struct]) -> str:
    name, size = struct.__name__, struct.dtype.itemsize
    fields = " ".join(_declare_field(*field) for field in struct.fields.items())
    return f"struct {name} {{ {fields} }};\nstatic_assert(sizeof({name}) == {size});"


def _declarations(module: ModuleType) -> list[str]:
    lines = []
    for name, value in vars(module).items():
        if name.isupper():
            lines.append(f"constexpr auto {name} = {value!r};")
        elif is_struct(value) and value.__module__ == module.__name__:
            lines.append(_declare_struct(value))
    return lines


def _read(file: str) -> str:
    return (resources.files(__package__) / "kernels" / f"{file}.cu").read_text(encoding="utf-8")


def _module_with(file: str) -> str:
    return file if file in MODULES else CORE


@functools.cache
def modules_of_kernels() -> dict[str, str]:
    pattern = re.compile(_KERNEL + r" void (?:__launch_bounds__\(.*?\) )?(\w+)")
    return {name: _module_with(file) for file in _FILES for name in pattern.findall(_read(file))}


def kernel_source(module: str) -> str:
    """The kernels of other modules become templates that nothing uses, which cost no time."""
    parts = [f"using {short} = {name};" for short, name in _SCALARS.items()]
    parts += _declarations(layout) + _declarations(linear_layout) + _declarations(state)
    for file in _FILES:
        opening = _KERNEL if _module_with(file) == module else "template <int> __global__"
        parts += [f'#line 1 "{file}.cu"', _read(file).replace(_KERNEL, opening)]
    return "\n".join(parts)
