"""The CUDA source compiles with NVRTC, which needs no GPU."""

import ctypes
import importlib.metadata
import re
import sys
from pathlib import Path

import pytest

import gbdt_sk
from gbdt_sk._backends.cuda.runtime.source import (
    OPTIONS,
    kernel_files,
    kernel_source,
    loss_source,
    reads_sketch,
)
from gbdt_sk._backends.cuda.state import DYNAMIC_SHARED_BYTES
from gbdt_sk._backends.scored import LossKernel
from gbdt_sk._losses import loss_names, loss_types
from gbdt_sk._losses.log_loss import LogLoss

CUDA = Path(gbdt_sk.__file__).parent / "_backends" / "cuda"
# The most that one block may have: on a T4, an RTX 30 card and an RTX 50 card.
SHARED_BYTES = {"sm_75": 64 << 10, "sm_86": 99 << 10, "sm_120": 99 << 10}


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


def compile_text(nvrtc, source, architecture):
    """Return the PTX, and the assembler's log."""
    program = ctypes.c_void_p()
    assert not nvrtc.nvrtcCreateProgram(
        ctypes.byref(program), source.encode(), b"all.cu", 0, None, None
    )
    more = "-ftz=true", f"-arch={architecture}", "--ptxas-options=-v"
    options = [each.encode() for each in (*OPTIONS, *more)]
    status = nvrtc.nvrtcCompileProgram(
        program, len(options), (ctypes.c_char_p * len(options))(*options)
    )
    log = fetch(nvrtc, program, "ProgramLog")
    assert status == 0, log
    return fetch(nvrtc, program, "PTX"), log


def entries_of(ptx):
    return sorted(re.findall(r"\.entry (\w+)", ptx))


@pytest.mark.parametrize("architecture", SHARED_BYTES)
def test_every_kernel_compiles_and_fits_in_shared_memory(nvrtc, architecture):
    sketching = [*filter(reads_sketch, kernel_files())]
    texts = kernel_source(kernel_files()), loss_source(LogLoss(n_classes=3).kernel)
    texts += (kernel_source(sketching, is_sketch=True),)
    ptx, logs = zip(*(compile_text(nvrtc, each, architecture) for each in texts), strict=True)
    written = "".join(path.read_text() for path in CUDA.rglob("*.cu"))
    kernels = re.findall(r"__global__ void\s+(?:__launch_bounds__\(.*?\)\s+)?(\w+)", written)
    assert entries_of(ptx[0] + ptx[1]) == sorted(kernels)
    assert entries_of(ptx[2]) == sorted(sketching)
    fused = [each.split("(")[0] for each in "".join(ptx).split(".entry ") if "fma.rn.f64" in each]
    assert fused == ["sum_moments"]  # which asks for it, as its twin does
    assert "cvt.ftz.f64.f32" not in "".join(ptx)

    reports = "".join(logs).split("Compiling entry function '")[1:]
    assert len(reports) == len(kernels) + len(sketching)
    static = [(each.split("'")[0], re.findall(r"(\d+) bytes smem", each)) for each in reports]
    used = [(name, sum(map(int, own)) + DYNAMIC_SHARED_BYTES.get(name, 0)) for name, own in static]
    assert dict(used)["sum_leaves"] > 0
    assert [each for each in used if each[1] > SHARED_BYTES[architecture]] == []


def test_each_files_kernels_compile_without_the_later_files(nvrtc):
    for name in {file: name for name, file in reversed(kernel_files().items())}.values():
        assert entries_of(compile_text(nvrtc, kernel_source({name}), "compute_70")[0]) == [name]


@pytest.mark.parametrize("name", [*loss_names("regressor"), "log_loss", "custom"])
def test_every_loss_compiles_with_no_fused_operation(nvrtc, name):
    kernel = LossKernel(None) if name == "custom" else loss_types()[name]().kernel
    ptx, _ = compile_text(nvrtc, loss_source(kernel), "sm_90")
    assert entries_of(ptx) == ["evaluate_loss"]
    assert "fma.rn.f64" not in ptx


def test_no_source_file_is_left_out():
    source = kernel_source(kernel_files()) + loss_source(LossKernel(None))
    assert all(f'"{path.relative_to(CUDA).as_posix()}"' in source for path in CUDA.rglob("*.cu"))
