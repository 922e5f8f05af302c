"""The CUDA text that is generated from scalar Python gives numba's bits.

The text is plain C++, so the host's compiler can run it where there is no GPU.
"""

import ctypes
import shutil
import subprocess
from typing import get_args, get_type_hints

import numba
import numpy as np
import pytest

from gbdt_sk._backends import maths
from gbdt_sk._backends.cpu.runtime.inlining import inline
from gbdt_sk._backends.cuda.runtime.source import maths_source
from gbdt_sk._backends.cuda.runtime.translate import cuda_name, translate
from gbdt_sk._losses import loss_names, loss_types

N_CALLS = 20_000
LOSSES = [
    loss_types()[name].derivatives for name in loss_names("regressor") + loss_names("classifier")
]
FUNCTIONS = [*maths.FUNCTIONS, *LOSSES]
HOST_PRELUDE = """
#include <cmath>
#include <cstring>
#define __device__
template <class To, class From> To as(From from) { To to; std::memcpy(&to, &from, 8); return to; }
#define __double_as_longlong as<long long>
#define __longlong_as_double as<double>
"""
EDGES = [0.0, -0.0, 1.0, -1.0, 0.5, 1e-300, 5e-324, 700.0, -701.0, 1e300, np.inf, -np.inf]


def hints_of(function):
    hints = get_type_hints(function, include_extras=True)
    result = hints.pop("return")
    return hints, len(get_args(result)) if getattr(result, "__origin__", None) is tuple else 1


def draw(rng, name, hint):
    """Return an argument's values, as 64-bit words."""
    if hint is float:
        values = rng.normal(size=N_CALLS) * 10.0 ** rng.integers(-3, 4, N_CALLS)
        values = np.where(rng.random(N_CALLS) < 0.5, np.abs(values), values)
        return np.where(rng.random(N_CALLS) < 0.05, rng.choice(EDGES, N_CALLS), values)
    ranges = {"exponent": (-1022, 1024), "response": (0, 5), "count": (1, 5000), "index": (0, 5000)}
    low, high = (0, 2) if hint is bool else ranges.get(name, (0, 2**64))
    return rng.integers(low, high, N_CALLS, np.uint64 if high == 2**64 else np.int64)


def c_loop(function):
    hints, n_results = hints_of(function)
    types = [{float: "f64", int: "i64", bool: "i64"}.get(each, "u64") for each in hints.values()]
    arguments = ", ".join(f"as<{kind}>(in[{at} * n + i])" for at, kind in enumerate(types))
    return f"""extern "C" void loop_{cuda_name(function)}(const u64 *in, u64 *out, i64 n) {{
      for (i64 i = 0; i < n; i++) {{
        auto result = {cuda_name(function)}({arguments});
        std::memcpy(out + {n_results} * i, &result, sizeof result);
      }}
    }}"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    if not (compiler := shutil.which("c++")):
        pytest.skip("needs a C++ compiler")
    parts = [HOST_PRELUDE, maths_source(), *map(translate, LOSSES), *map(c_loop, FUNCTIONS)]
    path = tmp_path_factory.mktemp("translation") / "maths.so"
    options = ["-std=c++17", "-O1", "-ffp-contract=off", "-fwrapv", "-shared", "-fPIC"]
    command = [compiler, *options, "-o", path, "-x", "c++", "-"]
    subprocess.run(command, input="\n".join(parts), text=True, check=True)
    return ctypes.CDLL(str(path))


def run_in_numba(function, arguments):
    if function in LOSSES:
        inline(function)
    names = ", ".join(f"a{at}" for at in range(len(arguments)))
    scope = {"function": function}
    exec(f"def call({names}): return function({names})", scope)
    compiled = numba.njit(scope["call"], error_model="numpy")
    signature = tuple(numba.from_dtype(each.dtype) for each in arguments)
    compiled.compile(signature)
    entry = compiled.overloads[signature].entry_point
    return [entry(*row) for row in zip(*(each.tolist() for each in arguments), strict=True)]


@pytest.mark.parametrize("function", FUNCTIONS, ids=cuda_name)
def test_the_generated_text_gives_numbas_bits(library, function):
    (hints, n_results), rng = hints_of(function), np.random.default_rng(0)
    arguments = [draw(rng, name, hint) for name, hint in hints.items()]
    words = np.stack([each.view(np.uint64) for each in arguments])
    found = np.empty((N_CALLS, n_results), np.uint64)
    pointers = (ctypes.c_void_p(each.ctypes.data) for each in (words, found))
    getattr(library, f"loop_{cuda_name(function)}")(*pointers, ctypes.c_int64(N_CALLS))

    results = run_in_numba(function, arguments)
    if isinstance(results[0], int):
        np.testing.assert_array_equal(
            found[:, 0], np.array([each % 2**64 for each in results], np.uint64)
        )
    else:  # NaN has many bit patterns
        expected = np.array(results).reshape(found.shape)
        is_number = ~np.isnan(expected)
        assert is_number.mean() > 0.9
        np.testing.assert_array_equal(np.isnan(found.view(np.float64)), ~is_number)
        np.testing.assert_array_equal(found[is_number], expected.view(np.uint64)[is_number])


def uses_libm(x: float) -> float:
    return np.exp(x)


def floors(x: int) -> int:
    return x // 2


def leaks_a_variable(x: float) -> float:
    if x > 0.0:
        y = x
    return y


@pytest.mark.parametrize(
    ("function", "culprit"), [(uses_libm, "np.exp"), (floors, "x // 2"), (leaks_a_variable, "y")]
)
def test_what_c_would_do_otherwise_is_refused(function, culprit):
    with pytest.raises(ValueError, match=f"{function.__name__} has `{culprit}`"):
        translate(function)
