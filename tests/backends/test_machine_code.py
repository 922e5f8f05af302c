"""Where the CPU kernels' code comes from: a wheel, a cache or the compiler."""

import gc
import json
import math
import shutil
import weakref
import zipfile

import numpy as np
import pytest
from llvmlite import binding

import gbdt_sk
from gbdt_sk._backends.cpu.compiler import compile_kernels
from gbdt_sk._backends.cpu.runtime import Kernel, instruction_sets, object_files
from gbdt_sk._backends.cpu.runtime.instruction_sets import host_set, platform_sets
from gbdt_sk._backends.structs import Float64, Int64, Pointer, Struct
from tests.configurations import DIGESTS
from tests.processes import ROOT, run_script

# It calls one small kernel, and says whether that was compiled.
CALL = """
from gbdt_sk._backends.cpu.runtime.thread_pool import ThreadPool, _Job, _post
pool = ThreadPool(1)
_post(_Job(queue=pool.queue, kernel=5, state=7))
print(pool.queue.array("signals").sum() - 1, "numba" in sys.modules)
"""
COMPILED, LOADED = "13 True", "13 False"


def zero_the_middle(content):
    return content[:64] + bytes(len(content) - 128) + content[-64:]


@pytest.mark.parametrize(
    "damage",
    [zero_the_middle, lambda content: content[:100], lambda content: b""],
    ids=["zeroed", "cut short", "empty"],
)
def test_a_damaged_kernel_is_compiled_again(damage, tmp_path):
    assert run_script(CALL, NUMBA_CACHE_DIR=str(tmp_path)) == COMPILED
    (entry,) = tmp_path.rglob("*.bin")
    entry.write_bytes(damage(entry.read_bytes()))
    runs = [run_script(CALL, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2)]
    assert runs == [COMPILED, LOADED]


def test_code_is_only_read_for_the_kernel_sources_and_processor_that_made_it(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    own, other = (instruction_sets.InstructionSet("same", name) for name in "ab")
    object_files.ObjectFile("kernel", own, ()).cache(b"code")
    (entry,) = tmp_path.rglob("*.bin")
    shutil.copy(entry, entry.with_stem("another"))
    assert object_files.ObjectFile("kernel", own, ()).read() == b"code"
    assert object_files.ObjectFile("another", own, ()).read() is None
    assert object_files.ObjectFile("kernel", other, ()).read() is None
    assert object_files.ObjectFile("kernel", own, (__file__,)).read() is None


def test_a_wheel_runs_its_own_kernels_unless_they_are_damaged_or_stale(tmp_path, monkeypatch):
    from gbdt_sk._backends.cpu.runtime.thread_pool import _post

    monkeypatch.setattr("gbdt_sk._backends.cpu.backend.list_kernels", lambda losses: [_post])
    monkeypatch.syspath_prepend(ROOT / "tools")
    monkeypatch.chdir(ROOT)
    import build_backend

    assert any("numba" in each for each in build_backend.get_requires_for_build_wheel())
    name = build_backend.build_wheel(str(tmp_path))
    assert "-py3-none-" in name
    assert not name.endswith("any.whl")
    with zipfile.ZipFile(tmp_path / name) as wheel:
        wheel.extractall(site := tmp_path / "site")
    shipped = sorted(site.rglob("*.bin"))
    assert len(shipped) == sum(each.is_shipped for each in platform_sets())

    def run(cache, then=""):
        before = f"import sys; sys.path.insert(0, {str(site)!r})"
        script = f"from gbdt_sk._backends.cpu.runtime import object_files\n{then}{CALL}"
        return run_script(script, before=before, NUMBA_CACHE_DIR=str(tmp_path / cache))

    assert run("unused") == LOADED
    assert not (tmp_path / "unused").exists()
    contents = [each.read_bytes() for each in shipped]
    for each, content in zip(shipped, contents, strict=True):
        each.write_bytes(zero_the_middle(content))
    assert run("damaged") == COMPILED
    for each, content in zip(shipped, contents, strict=True):
        each.write_bytes(content)
    source = site / "gbdt_sk/_backends/cpu/runtime/thread_pool.py"
    edited = source.read_text().replace("_N_POSTED, turn + 1", "_N_POSTED, turn + 10")
    # A process that was imported before the edit must not cache its code as the new code.
    edit = f"import pathlib; pathlib.Path({str(source)!r}).write_text({edited!r})"
    assert run("stale", then=f"{edit}; object_files.SHIPPED /= 'absent'") == COMPILED
    assert run("stale") == "22 True"


@pytest.mark.parametrize("is_terminal", [True, False])
def test_compiling_is_announced_once_and_only_on_a_terminal(is_terminal, tmp_path):
    script = f"""
    import io
    from gbdt_sk._backends.cpu.runtime.thread_pool import _call, _post
    sys.stderr = said = type("Stream", (io.StringIO,), {{"isatty": lambda _: {is_terminal}}})()
    _call.prepare(), _post.prepare()
    print(said.getvalue().count("compiling"))
    """
    runs = [run_script(script, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2)]
    assert runs == ["1" if is_terminal else "0", "0"]


def test_numba_is_not_imported_after_a_warm_up():
    gbdt_sk.warm_up()
    script = """
    from scipy.sparse import csr_array
    from gbdt_sk import GBDTRanker, LinearBooster
    trees = GBDTRanker(n_estimators=1), regressor(loss="quantile", n_estimators=1)
    for model in (*trees, LinearBooster()):
        print(model.fit(csr_array(X), y).predict(X[:1]).shape)
    trees[1].shap_values(X[:9])
    print("numba" in sys.modules)
    """
    assert run_script(script).split() == ["(1,)"] * 3 + ["False"]


@pytest.mark.parametrize(
    "change",
    ["sys.modules['numba'] = None", "from numba.core import ssa; del ssa.reconstruct_ssa"],
)
def test_a_numba_that_cannot_compile_gives_a_clear_error(change, tmp_path):
    script = f"""
    import gc, threading
    {change}
    state = lambda: (gc.isenabled(), sys.getswitchinterval(), threading.active_count())
    before = state()
    try:
        regressor().fit(X, y)
    except RuntimeError as error:
        print(error, state() == before)
    """
    said = run_script(script, NUMBA_CACHE_DIR=str(tmp_path))
    assert said.startswith("gbdt_sk cannot compile its kernels with numba")
    assert said.endswith("a wheel of gbdt-sk, which has them compiled. True")


@pytest.mark.parametrize(
    ("triple", "features", "name"),
    [
        ("x86_64", instruction_sets._V4, "x86-64-v4"),
        ("x86_64", f"{instruction_sets._V3} avx512f avx512cd", "x86-64-v3"),
        ("x86_64", instruction_sets._V3.replace("fma", ""), "x86-64-v2"),
        ("x86_64", "sse3", "x86-64"),
        ("aarch64", "neon lse", "armv8-lse"),
        ("aarch64", "neon", "armv8"),
    ],
)
def test_the_best_instruction_set_that_is_wholly_there(triple, features, name, monkeypatch):
    found = {each: each in features.split() for each in f"{instruction_sets._V4} lse".split()}
    monkeypatch.setattr(binding, "get_process_triple", lambda: f"{triple}-unknown-linux-gnu")
    monkeypatch.setattr(binding, "get_host_cpu_features", lambda: found)
    monkeypatch.setattr("sys.platform", "linux")
    assert host_set.__wrapped__().name == name


def test_the_oldest_instruction_set_gives_the_same_bits():
    script = """
    from gbdt_sk._backends.cpu.runtime import instruction_sets, kernel
    from tests.compare import digest
    from tests.configurations import CONFIGURATIONS
    kernel.host_set = lambda: instruction_sets.platform_sets()[-1]
    print(digest(*CONFIGURATIONS["accurate with copies"].fit()))
    """
    assert run_script(script) == json.loads(DIGESTS.read_text())["accurate with copies"]


class Numbers(Struct):
    bounds: Pointer[Int64]
    results: Pointer[Float64]


def list_range(numbers: Numbers, _: int) -> None:
    count, bounds = 0, numbers.bounds
    for value in range(bounds[0], bounds[1], bounds[2]):
        numbers.results[count] = max(value, -99)  # numba compiles `max` by its own route
        count += 1  # noqa: SIM113


def test_ranges_are_pythons():
    kernel = Kernel(list_range, __file__)
    for bounds in [
        (2, 11, 3),
        (2, 12, 3),
        (7, -1, -1),
        (7, 0, -3),
        (4, 4, 1),
        (0, 5, -1),
    ]:
        results = np.full(10, np.nan)
        kernel(Numbers(bounds=np.array(bounds), results=results))
        assert results[~np.isnan(results)].tolist() == list(range(*bounds))


def test_a_kernel_outlives_its_owner_once_its_address_is_in_use():
    """Two threads may each make a loss's kernel, of which only one is remembered."""
    kernel = Kernel(list_range, __file__)
    kernel.prepare()
    reference = weakref.ref(kernel)
    del kernel
    gc.collect()
    assert reference()


def calls_numbas_library(numbers: Numbers, _: int) -> None:
    numbers.results[0] = math.gamma(numbers.results[0])


def test_a_kernel_that_needs_another_library_is_refused():
    with pytest.raises(RuntimeError, match=r"may call no library.*gamma"):
        compile_kernels([Kernel(calls_numbas_library, __file__)], [host_set()])
    gc.collect()  # LLVM's objects, which the traceback held, must be safe to free in any order
