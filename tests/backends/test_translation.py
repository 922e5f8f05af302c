"""The CUDA text that is generated from scalar Python gives numba's bits.

The text is plain C++, so the host's compiler can run it where there is no GPU.
"""

import ctypes
import inspect
import shutil
import subprocess
from typing import get_args, get_type_hints

import numpy as np
import pytest

from gbdt_sk import GBDTRegressor
from gbdt_sk._backends import bins, maths
from gbdt_sk._backends.cpu.grow.trainer import CpuTrainer
from gbdt_sk._backends.cpu.runtime import Kernel, inline
from gbdt_sk._backends.cpu.runtime.intrinsics import pointer_at
from gbdt_sk._backends.cuda.runtime.source import _declare_struct, maths_source
from gbdt_sk._backends.cuda.runtime.translate import cuda_name, translate
from gbdt_sk._backends.layout import Cutting, Growth, Scales
from gbdt_sk._backends.maths import binning, sampling
from gbdt_sk._backends.maths import growth as steps
from gbdt_sk._backends.maths import scales as scaling
from gbdt_sk._backends.structs import Float64, Pointer, Struct, UInt64
from gbdt_sk._losses import loss_types

N_CALLS = 20_000
LOSSES = [each.derivatives for each in loss_types().values() if "derivatives" in vars(each)]
SCALARS = (float, int, bool, UInt64)
# Those that take structs are compared below, on the state of real fits.
FUNCTIONS = [
    function
    for function in (*maths.FUNCTIONS, *LOSSES)
    if all(hint in SCALARS for hint in list(function.__annotations__.values())[:-1])
]
HOST_PRELUDE = """
#include <cmath>
#include <cstring>
#define __device__
#define __ffsll __builtin_ffsll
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
    ranges = {"exponent": (-1022, 1024), "response": (0, 6), "count": (1, 5000), "index": (0, 5000)}
    ranges |= {"grade": (0, 256), "position": (0, 2**20), "half_bits": (10, 16)}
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


class Calls(Struct):
    words: Pointer[UInt64]
    results: Pointer[UInt64]


class Trial(Struct):
    growth: Growth
    scales: Pointer[Scales]
    results: Pointer[Float64]


def grow_on(trial: Trial, n_nodes: int) -> None:
    """Take each sequential step of growth again, on a finished tree."""
    growth, scales = trial.growth, trial.scales[0]
    for output in range(growth.n_leaf_values * growth.rules.has_vector_leaves):
        scaling.set_sketch_term(growth, growth.nodes[0].key, output)
    scaling.set_scales(scales, growth, 0)
    sampling.plan_sample(scales, growth)
    for index in range(n_nodes):
        node = growth.nodes[index]
        trial.results[3 * index], trial.results[3 * index + 1] = steps.gain_terms(node, scales)
        for feature in range(growth.n_features):
            first, stride = steps.random_cuts(growth, node, feature)
            is_allowed = steps.may_use(growth, node.key, node, feature)
            trial.results[3 * index + 2] += (feature + 1) * (first + 7 * stride + 999 * is_allowed)
        steps.set_leaf_value(growth, scales, 0, index)
    steps.order_quantiles(growth, n_nodes)
    steps.set_quantile_value(growth, n_nodes - 1)
    steps.make_children(growth, scales, 0, 1)


def cut_columns(cutting: Cutting, n_columns: int) -> None:
    for column in range(n_columns):
        binning.cut_column(cutting, column)


def c_kernel(function):
    name, struct = cuda_name(function), next(iter(function.__annotations__.values())).__name__
    call = f"{{ {name}(*state, task); }}"
    text = translate(function).replace(f"const {struct} &", f"{struct} &")
    return f'{text}\nextern "C" void call_{name}({struct} *state, i64 task) {call}'


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    if not (compiler := shutil.which("c++")):
        pytest.skip("needs a C++ compiler")
    parts = [HOST_PRELUDE, maths_source(), *map(translate, LOSSES), *map(c_loop, FUNCTIONS)]
    parts += [_declare_struct(Trial), *map(c_kernel, (grow_on, cut_columns))]
    path = tmp_path_factory.mktemp("translation") / "maths.so"
    options = ["-std=c++17", "-O1", "-ffp-contract=off", "-fwrapv", "-shared", "-fPIC"]
    command = [compiler, *options, "-o", path, "-x", "c++", "-"]
    subprocess.run(command, input="\n".join(parts), text=True, check=True)
    return ctypes.CDLL(str(path))


def run_in_numba(function, arguments, words, n_results):
    """Return the results' bits, from a kernel that does as `c_loop` does."""
    if function in LOSSES:
        inline(function)
    is_float = "float" in str(get_type_hints(function)["return"])
    reads = ", ".join(
        f"pointer_at(calls.words, np.{each.dtype})[{at * N_CALLS} + call]"
        for at, each in enumerate(arguments)
    )
    writes = ", ".join(f"results[{n_results} * call + {at}]" for at in range(n_results))
    text = f"""def loop_{cuda_name(function)}(calls: Calls, count: int):
        results = pointer_at(calls.results, np.{"float64" if is_float else "uint64"})
        for call in range(count):
            {writes} = function({reads})"""
    defined, results = {}, np.empty((N_CALLS, n_results), np.uint64)
    exec(text, globals() | {"function": function, "pointer_at": pointer_at}, defined)
    kernel = Kernel(*defined.values(), __file__, inspect.getfile(function))
    kernel(Calls(words=words, results=results), N_CALLS)
    return results.view(np.float64) if is_float else results


@pytest.mark.parametrize("function", FUNCTIONS, ids=cuda_name)
def test_the_generated_text_gives_numbas_bits(library, function):
    (hints, n_results), rng = hints_of(function), np.random.default_rng(0)
    arguments = [draw(rng, name, hint) for name, hint in hints.items()]
    words = np.stack([each.view(np.uint64) for each in arguments])
    found = np.empty((N_CALLS, n_results), np.uint64)
    pointers = (ctypes.c_void_p(each.ctypes.data) for each in (words, found))
    getattr(library, f"loop_{cuda_name(function)}")(*pointers, ctypes.c_int64(N_CALLS))

    expected = run_in_numba(function, arguments, words, n_results)
    if expected.dtype == np.uint64:
        np.testing.assert_array_equal(found, expected)
    else:  # NaN has many bit patterns
        is_number = ~np.isnan(expected)
        assert is_number.mean() > 0.9
        np.testing.assert_array_equal(np.isnan(found.view(np.float64)), ~is_number)
        np.testing.assert_array_equal(found[is_number], expected.view(np.uint64)[is_number])


def assert_same_effect(library, function, state, task, arrays):
    """Run a function both ways from one state, and compare the arrays that it changes."""

    def run_generated(state, task):
        call = getattr(library, f"call_{function.__name__}")
        call(ctypes.c_void_p(state.address), ctypes.c_int64(task))

    before, outcomes = [each.tobytes() for each in arrays], []
    for run in (run_generated, Kernel(function, __file__)):
        for array, content in zip(arrays, before, strict=True):
            array.reshape(-1).view(np.uint8)[:] = np.frombuffer(content, np.uint8)
        run(state, task)
        outcomes.append([each.tobytes() for each in arrays])
    assert outcomes[0] == outcomes[1]
    assert all(old != new for old, new in zip(before, outcomes[0], strict=True))


@pytest.mark.parametrize("n_targets", [1, 5])
def test_the_generated_steps_of_growth_give_numbas_bits(library, monkeypatch, n_targets):
    trainers, start_round = [], CpuTrainer.start_round
    monkeypatch.setattr(
        CpuTrainer, "start_round", lambda *args: trainers.append(args[0]) or start_round(*args)
    )
    X = np.random.default_rng(0).random((500, 6))
    limits = {"monotonic_cst": [1, -1, 0, 0, 0, 0], "interaction_cst": [[0, 1, 2], [2, 3, 4, 5]]}
    draws = {"random_cuts": 0.5, "colsample_bytree": 0.9, "colsample_bynode": 0.7}
    draws |= {"subsample": 0.7, "sampling_method": "gradient_based"}
    limits = limits if n_targets == 1 else {"multi_strategy": "multi_output_tree"}
    model = GBDTRegressor(preset="plain", n_estimators=1, reg_alpha=0.1, **limits, **draws)
    y = (X @ [1, -1, 1, 1, 1, 1])[:, None] + X[:, :n_targets]
    n_nodes = len(model.fit(X, y).get_tree_table()["node"]) // n_targets
    growth = trainers[0]._all_lanes[0].growers[0].growth
    scales, results = np.zeros(1, Scales.dtype), np.zeros(3 * n_nodes)
    trial = Trial(growth=growth, scales=scales, results=results)
    arrays = [scales, results, growth.array("nodes"), growth.array("values")]
    assert_same_effect(library, grow_on, trial, n_nodes, arrays)


def test_the_generated_search_for_cuts_gives_numbas_bits(library):
    rng = np.random.default_rng(0)
    columns = rng.normal(size=(3, 400)).round(1) * [[0.1], [1], [1]] // [[0.1], [1e-9], [0.3]]
    columns[1, :150], columns[2, :30] = 0.0, np.nan
    weights = rng.integers(1, 9, columns.size)
    columns[0] += rng.normal(size=400) * 1e-15
    values, rules = np.sort(columns).ravel(), bins.CutRules(12, merges_noise=True)
    cutting = bins.describe_cutting(np, np.arange(4) * 400, values, weights, rules)
    cutting.array("cuts").fill(0)
    assert_same_effect(library, cut_columns, cutting, 3, [cutting.array("cuts"), values])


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
