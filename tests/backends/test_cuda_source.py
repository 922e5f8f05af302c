"""The CUDA source compiles with NVRTC, which needs no GPU."""

import ctypes
import importlib.metadata
import re
import sys
from pathlib import Path

import pytest

import gbdt_sk
from gbdt_sk._backends.cuda.runtime.source import (
    CORE,
    LOOP,
    MODULES,
    OPTIONS,
    SKETCH,
    kernel_source,
    modules_of_kernels,
)
from gbdt_sk._backends.scored import LossKernel
from gbdt_sk._losses import loss_names, loss_types
from gbdt_sk._losses.log_loss import LogLoss

CUDA = Path(gbdt_sk.__file__).parent / "_backends" / "cuda"


@pytest.fixture(scope="module")
def nvrtc():
    if sys.platform != "linux":
        pytest.skip("the test extra brings NVRTC on Linux only")
    files = importlib.metadata.files("nvidia-cuda-nvrtc-cu12")
    paths = {file.name: str(file.locate()) for file in files}
    builtins = next(name for name in paths if name.startswith("libnvrtc-builtins.so"))
    ctypes.CDLL(paths[builtins], ctypes.RTLD_GLOBAL)
    return ctypes.CDLL(paths["libnvrtc.so.12"])


def fetch(nvrtc, program, what):
    size = ctypes.c_size_t()
    getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value)
    getattr(nvrtc, f"nvrtcGet{what}")(program, text)
    return text.value.decode()


def compile_module(nvrtc, module, architecture):
    program = ctypes.c_void_p()
    source = kernel_source(module).encode()
    assert not nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, b"all.cu", 0, None, None)
    options = [each.encode() for each in (*OPTIONS, "-ftz=true", f"-arch={architecture}")]
    status = nvrtc.nvrtcCompileProgram(
        program, len(options), (ctypes.c_char_p * len(options))(*options)
    )
    assert status == 0, fetch(nvrtc, program, "ProgramLog")
    return fetch(nvrtc, program, "PTX")


@pytest.mark.parametrize("architecture", ["sm_70", "sm_90"])
def test_every_kernel_compiles(nvrtc, architecture):
    modules = [*MODULES, LOOP, LossKernel(None)]
    compiled = {module: compile_module(nvrtc, module, architecture) for module in modules}
    sketching = {name for name, module in modules_of_kernels(True).items() if module == SKETCH}
    assert set(re.findall(r"\.entry (\w+)", compiled[SKETCH])) == sketching
    assert "fma.rn.f64" not in compiled.pop(SKETCH)
    ptx = "".join(compiled.values())
    written = "".join(path.read_text() for path in CUDA.rglob("*.cu"))
    kernels = re.findall(r"__global__ void\s+(?:__launch_bounds__\(.*?\)\s+)?(\w+)", written)
    assert sorted(re.findall(r"\.entry (\w+)", ptx)) == sorted(kernels)
    module_of = modules_of_kernels() | {"evaluate_loss": LossKernel(None), "go_on_if_growing": LOOP}
    assert all(f".entry {name}(" in compiled[module_of[name]] for name in kernels)
    fused = [each.split("(")[0] for each in ptx.split(".entry ") if "fma.rn.f64" in each]
    assert fused == ["sum_moments"]  # which asks for it, as its twin does
    assert "cvt.ftz.f64.f32" not in ptx


@pytest.mark.parametrize("name", [*loss_names("regressor"), "log_loss", "softmax"])
def test_every_loss_compiles_with_no_fused_operation(nvrtc, name):
    loss = LogLoss(n_classes=3) if name == "softmax" else loss_types()[name]()
    ptx = compile_module(nvrtc, loss.kernel, "sm_90")
    assert re.findall(r"\.entry (\w+)", ptx) == ["evaluate_loss"]
    assert "fma.rn.f64" not in ptx


def test_no_source_file_is_left_out():
    source = kernel_source(CORE) + kernel_source(LOOP) + kernel_source(LossKernel(None))
    assert all(f'"{path.relative_to(CUDA).as_posix()}"' in source for path in CUDA.rglob("*.cu"))
