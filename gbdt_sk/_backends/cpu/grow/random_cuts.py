"""The cuts that a node draws at random. Twin of cuda/grow/random_cuts.cu."""

from gbdt_sk._backends.cpu.runtime.inlining import subroutine
from gbdt_sk._backends.layout import CUT_STREAM, DRAWN_CUTS, MISSING_BIN, Growth, Node
from gbdt_sk._backends.maths.hashing import splitmix, unit_interval
from gbdt_sk._backends.structs import Int64, Pointer


@subroutine
def draw_cuts(growth: Growth, node: Node, feature: int, bins: Pointer[Int64]) -> int:
    """List the missing bin, the drawn cuts' last left bins, and the last bin.

    Return how many they are, or zero if the node tries every cut.
    """
    key, last = splitmix(node.key, CUT_STREAM), growth.n_bins[feature] - 1
    if growth.is_categorical[feature] or unit_interval(key) >= growth.rules.random_cuts:
        return 0
    stride = (last - 2 + DRAWN_CUTS) // DRAWN_CUTS
    bin, count = 1 + int(unit_interval(splitmix(key, feature)) * stride), 1
    bins[0] = MISSING_BIN
    while bin < last:
        bins[count] = bin
        count += 1
        bin += stride
    bins[count] = last
    return count + 1
