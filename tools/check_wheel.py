"""Check that an installed wheel gives the pinned digests, and compiles nothing to do so.

It needs pandas. It checks the instruction sets named as arguments, or else each shipped one that
this processor has.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import gbdt_sk
from gbdt_sk._backends.cpu.backend import list_kernels
from gbdt_sk._backends.cpu.runtime import instruction_sets, kernel
from gbdt_sk._losses import all_loss_kernels

ROOT = Path(__file__).resolve().parents[1]


def count_wrong_digests(chosen: instruction_sets.InstructionSet) -> int:
    from tests.compare import digest
    from tests.configurations import CONFIGURATIONS, DIGESTS

    kernel.host_set = lambda: chosen
    for each in list_kernels(all_loss_kernels()):
        each._is_requested = False  # so that it is loaded again
    pinned = json.loads(DIGESTS.read_text())
    wrong = [name for name, each in CONFIGURATIONS.items() if digest(*each.fit()) != pinned[name]]
    print(f"{sys.platform}, {chosen.name}: {len(wrong)} of {len(pinned)} digests differ.", *wrong)
    return len(wrong)


if __name__ == "__main__":
    if Path(gbdt_sk.__file__).is_relative_to(ROOT / "gbdt_sk"):
        sys.exit("Install a wheel first: gbdt_sk was imported from the source tree.")
    sys.path.append(str(ROOT))
    sets = instruction_sets.platform_sets()
    usable = [each for each in sets[sets.index(kernel.host_set()) :] if each.is_shipped]
    chosen = [next(each for each in sets if each.name == name) for name in sys.argv[1:]] or usable
    with tempfile.TemporaryDirectory() as empty:
        os.environ["NUMBA_CACHE_DIR"] = empty
        n_wrong = sum(map(count_wrong_digests, chosen))
    if "numba" in sys.modules:
        sys.exit("A kernel had to be compiled.")
    sys.exit(bool(n_wrong))
