"""Kernels' object code on disk: that which a wheel ships, and that which was compiled here.

A file starts with a digest of its code and of all that the code was made from. So one comparison
finds a file that is stale, damaged or in the wrong place, and no such file is run.
"""

import hashlib
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gbdt_sk._backends.cpu.runtime.instruction_sets import InstructionSet
from gbdt_sk._utils import replace_file

_CPU = Path(__file__).parents[1]
SHIPPED = _CPU / "compiled"
SYMBOL = "kernel"  # the kernel's name within each file
_DIGEST_BYTES = 32
# Every file whose code or constants a kernel may hold.
_SOURCES = ["_backends/*.py", "_backends/maths/*.py", "_backends/cpu/**/*.py", "_losses/*.py"]
_SOURCES += ["_data/weights.py"]


def _hash_files(paths: Iterable[Path]) -> str:
    return hashlib.sha256(b"".join(sorted(map(Path.read_bytes, paths)))).hexdigest()


# Taken on import, since the files may be edited or upgraded while this process keeps its code.
_SOURCE_DIGEST = _hash_files(path for each in _SOURCES for path in _CPU.parents[1].glob(each))


def _cache_folders() -> Iterator[Path]:
    if folder := os.environ.get("NUMBA_CACHE_DIR"):
        yield Path(folder, "gbdt_sk")
        return
    yield _CPU / "__pycache__"
    users = os.environ.get("LOCALAPPDATA" if os.name == "nt" else "XDG_CACHE_HOME")
    if os.path.isabs(users := users or os.path.expanduser("~/.cache")):
        yield Path(users, "gbdt_sk")


@dataclass(frozen=True)
class ObjectFile:
    """One kernel's code for one instruction set."""

    name: str
    instruction_set: InstructionSet
    more_files: tuple[str, ...]

    def read(self) -> bytes | None:
        """Return the code, from the first folder that has it intact."""
        for folder in (SHIPPED, *_cache_folders()):
            with suppress(OSError):
                content = self._path(folder).read_bytes()
                if content[:_DIGEST_BYTES] == self._digest(content[_DIGEST_BYTES:]):
                    return content[_DIGEST_BYTES:]
        return None

    def write(self, folder: Path, code: bytes) -> None:
        self._path(folder).parent.mkdir(parents=True, exist_ok=True)
        replace_file(self._path(folder), self._digest(code) + code)

    def cache(self, code: bytes) -> None:
        """Write to the first cache that can be written, if any can."""
        for folder in _cache_folders():
            with suppress(OSError):
                return self.write(folder, code)
        return None

    def _path(self, folder: Path) -> Path:
        return folder / f"{self.instruction_set.name}-{_SOURCE_DIGEST[:8]}" / f"{self.name}.bin"

    def _digest(self, code: bytes) -> bytes:
        sources = _SOURCE_DIGEST, _hash_files(map(Path, self.more_files))
        origin = self.name, self.instruction_set, sys.platform, sources
        return hashlib.sha256(repr(origin).encode() + code).digest()
