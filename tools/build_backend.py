"""Hatchling, with the CPU's kernels compiled into each wheel but an editable one.

The file is both the build backend and its custom hook.
"""

import os
import re
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import Any

from hatchling import build
from hatchling.build import *  # noqa: F403
from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from packaging.tags import platform_tags


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:
    """Compiling imports the package, so it needs all that the package needs."""
    project = tomllib.loads(Path("pyproject.toml").read_text("utf-8"))["project"]
    return [*build.get_requires_for_build_wheel(config_settings), *project["dependencies"]]


class KernelsHook(BuildHookInterface):
    """Adds every kernel, for each of the platform's usual instruction sets."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._folder = tempfile.TemporaryDirectory()
        if version == "editable":
            return
        sys.path.insert(0, self.root)
        from gbdt_sk._backends.cpu.backend import list_kernels
        from gbdt_sk._backends.cpu.compiler import compile_kernels
        from gbdt_sk._backends.cpu.runtime.instruction_sets import platform_sets
        from gbdt_sk._backends.cpu.runtime.object_files import SHIPPED
        from gbdt_sk._losses import all_loss_kernels

        sets = [each for each in platform_sets() if each.is_shipped]
        for kernel, each, code in compile_kernels(list_kernels(all_loss_kernels()), sets):
            kernel.object_file(each).write(Path(self._folder.name), code)
        place = SHIPPED.resolve().relative_to(Path(self.root).resolve())
        build_data["force_include"][self._folder.name] = place.as_posix()
        # The code calls neither Python nor numba, so one wheel serves all their versions.
        build_data.update(pure_python=False, tag=f"py3-none-{_platform_tag()}")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._folder.cleanup()


def _platform_tag() -> str:
    """cibuildwheel names the oldest system to serve. Otherwise it is this one."""
    named = os.environ.get("AUDITWHEEL_PLAT") or os.environ.get("_PYTHON_HOST_PLATFORM")
    return re.sub(r"[-.]", "_", named or next(iter(platform_tags())))
