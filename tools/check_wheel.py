"""Check that an installed wheel gives the pinned digests, and compiles nothing to do so.

It needs pandas. It checks each shipped instruction set that this processor has.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT))  # for `tests`; gbdt_sk must be found before it

import gbdt_sk  # noqa: E402
from gbdt_sk._backends.cpu.runtime import instruction_sets, kernel  # noqa: E402
from tests.compare import digest  # noqa: E402
from tests.configurations import CONFIGURATIONS, DIGESTS  # noqa: E402


def check(name: str) -> int:
    (chosen,) = (each for each in instruction_sets.platform_sets() if each.name == name)
    kernel.host_set = lambda: chosen
    pinned = json.loads(DIGESTS.read_text())
    wrong = [key for key, each in CONFIGURATIONS.items() if digest(*each.fit()) != pinned[key]]
    print(f"{sys.platform}, {name}: {len(pinned) - len(wrong)} of {len(pinned)} digests match.")
    problems = [f"The digest of {key!r} differs." for key in wrong]
    problems += ["A kernel had to be compiled."] * ("numba" in sys.modules)
    for problem in problems:
        print(problem)
    return int(bool(problems))


def check_all() -> int:
    if Path(gbdt_sk.__file__).is_relative_to(ROOT / "gbdt_sk"):
        sys.exit("Install a wheel first: gbdt_sk was imported from the source tree.")
    sets = instruction_sets.platform_sets()
    names = [each.name for each in sets[sets.index(kernel.host_set()) :] if each.is_shipped]
    with tempfile.TemporaryDirectory() as empty:
        environment = os.environ | {"NUMBA_CACHE_DIR": empty}
        commands = ([sys.executable, __file__, each] for each in names)
        return max(abs(subprocess.call(each, env=environment)) for each in commands)


if __name__ == "__main__":
    sys.exit(check(sys.argv[1]) if sys.argv[1:] else check_all())
