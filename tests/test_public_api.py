"""The public names and signatures. Once released, a line of public_api.txt must keep working.

After adding to them, run: python -m tests.test_public_api
"""

import dataclasses
import importlib
import inspect
import re
from pathlib import Path

import gbdt_sk
from tests.processes import run_script

PINNED = Path(__file__).with_name("public_api.txt")
MODULES = ["", ".callbacks", ".compat", ".dask", ".exceptions", ".export", ".plot"]


def describe(function):
    signature = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    return str(inspect.Signature(bare))


def list_members(cls):
    if dataclasses.is_dataclass(cls):
        yield from (each.name for each in dataclasses.fields(cls) if not hasattr(cls, each.name))
    documented = re.findall(r"^\s*(\w+_) : ", cls.__doc__, re.MULTILINE)
    yield from (name for name in documented if not hasattr(cls, name))
    for name, member in inspect.getmembers(cls):
        owner = next((each for each in cls.__mro__ if name in vars(each)), object)
        is_ours = owner.__module__.startswith("gbdt_sk") and not name.endswith("_request")
        if is_ours and (name == "__init__" or not name.startswith("_")):
            yield name + (describe(member) if inspect.isfunction(member) else "")


def list_public():
    for module in (importlib.import_module("gbdt_sk" + each) for each in MODULES):
        for name in sorted(module.__all__):
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            yield path + (describe(value) if inspect.isfunction(value) else "")
            if inspect.isclass(value):
                yield from (f"{path}.{each}" for each in list_members(value))


def test_the_public_names_and_signatures():
    assert list(list_public()) == PINNED.read_text("utf-8").splitlines()


def test_no_other_module_looks_public():
    names = {path.stem for path in Path(gbdt_sk.__file__).parent.glob("[a-z]*")}
    assert names - {"py"} == {each[1:] for each in MODULES[1:]}


def test_show_versions_imports_no_library():
    script = """
    import gbdt_sk
    before = set(sys.modules)
    gbdt_sk.show_versions()
    assert not {"cupy", "dask", "matplotlib", "onnx", "shap"} & (set(sys.modules) - before)
    assert "cupy" not in sys.modules
    """
    said = dict(line.split(": ", 1) for line in run_script(script).splitlines())
    assert said["gbdt_sk"] == gbdt_sk.__version__
    assert said["numba"] == importlib.import_module("numba").__version__


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in list_public()), "utf-8")
