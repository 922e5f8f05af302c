"""The kernels as one CUDA source text. CuPy's cache would not see a change to an included file."""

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
    "ranking",
    "entries",
    "predict",
    "partition",
    "gradients",
    "histogram",
    "scan",
    "split",
    "symmetric",
    "entry_search",
    "grow",
    "leaves",
    "quantiles",
    "matrix",
    "sweep",
)
_SCALARS = {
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


def kernel_source() -> str:
    folder = resources.files(__package__) / "kernels"
    parts = [f"using {short} = {name};" for short, name in _SCALARS.items()]
    parts += _declarations(layout) + _declarations(linear_layout) + _declarations(state)
    for name in _FILES:
        parts += [f'#line 1 "{name}.cu"', (folder / f"{name}.cu").read_text(encoding="utf-8")]
    return "\n".join(parts)
