"""Linear leaves: a ridge model of the numeric features that the way to each leaf splits on.

A tree is grown and given its values as usual. The slopes are a Newton step too. Each term is
centred on its mean in the leaf, weighted by the hessians, so the leaf's value stays the best one.

The moments are summed as integers. So that they cannot overflow, they are those of *factors*: a 1,
and terms that are scaled to lie between -1 and 1 throughout the leaf.
"""

from gbdt_sk._backends.layout import (
    MAX_TERM_VALUE,
    N_FACTORS,
    N_MOMENTS,
    DeviceData,
    LeafFit,
    LeafTerm,
)
from gbdt_sk._backends.maths.elementary import power_of_two
from gbdt_sk._backends.maths.primitives import bits_of, greater, lesser, quotient
from gbdt_sk._backends.maths.scales import gradient_quantity, total_of, wide_scale

ROUNDER = 1.5 * 2.0**52
_GRADIENTS = N_FACTORS * N_FACTORS  # where they start among the moments
_LEAST_PENALTY = 1e-3  # of a term's own variance, for features that are nearly collinear
_MAX_PENALTY = 1e200


def term_of(term: LeafTerm, value: float) -> float:
    return term.slope * ((value if abs(value) <= MAX_TERM_VALUE else term.stand_in) - term.centre)


def moment_scale(rows: DeviceData, quantity: int) -> float:
    """Return a scale at which `round_moment` can take any row's quantity."""
    return wide_scale(rows, quantity) / 4096.0


def round_moment(value: float) -> int:
    """Round a magnitude below 2 ** 51. Unlike a conversion, AVX2 can do this on vectors."""
    return bits_of(value + ROUNDER) - bits_of(ROUNDER)


def pass_ranges_down(fit: LeafFit, index: int, left: int) -> None:
    """Give a split's children its ranges, narrowed. A term holds one as two edges' numbers."""
    terms, width, split = fit.leaves.terms, fit.leaves.width, fit.nodes[index].split
    first, last = fit.first_edges[split.feature], fit.first_edges[split.feature + 1] - 1
    is_pending = first < last and fit.nodes[left + 1].sum_hessians > 0.0  # or else it is idle
    for place in range(width):
        own = terms[index * width + place]
        feature, low, high = own.feature, own.centre, own.stand_in
        if is_pending and feature < 0:
            feature, low, high = split.feature, float(first), float(last)
        is_cut, edge = is_pending and feature == split.feature, float(first + split.last_left_bin)
        is_pending = is_pending and not is_cut
        for side in range(2):
            child = terms[(left + side) * width + place]
            child.feature = feature
            child.centre = greater(low, edge) if is_cut and side == 1 else low
            child.stand_in = lesser(high, edge) if is_cut and side == 0 else high


def choose_factors(fit: LeafFit, tree: int) -> None:
    """Give each leaf, as its terms, the factors of the first features on its path."""
    terms, width, roots = fit.leaves.terms, fit.leaves.width, fit.leaves.prediction.roots
    for place in range(width):
        terms[roots[tree] * width + place].feature = -1
    for index in range(roots[tree], roots[tree + 1]):
        left = fit.nodes[index].left
        if left:
            pass_ranges_down(fit, index, roots[tree] + left)
        for place in range(width):
            term = terms[index * width + place]
            middle, reach = 0.0, 0.0
            if term.feature >= 0 and not left:
                low, high = int(term.centre), int(term.stand_in)
                middle = 0.5 * (fit.edges[(low + high) >> 1] + fit.edges[(low + high + 1) >> 1])
                reach = greater(abs(fit.edges[high] - middle), abs(middle - fit.edges[low]))
            term.leaf, term.feature = index - roots[tree], term.feature if reach else 0
            term.centre, term.stand_in = middle, middle
            term.slope = 1.0 / reach if reach * MAX_TERM_VALUE > 1.0 else 0.0


def spread_of(fit: LeafFit, feature: int) -> float:
    """Return about a standard deviation, from quantiles that outliers leave alone."""
    first, last = fit.first_edges[feature], fit.first_edges[feature + 1] - 1
    sixth = quotient(last - first, 6)
    return 0.5 * (fit.edges[last - sixth] - fit.edges[first + sixth])


def total_moment(fit: LeafFit, cell: int) -> int:
    total = 0
    for lane in range(fit.n_lanes):
        total += fit.moments[lane * fit.n_nodes * N_MOMENTS + cell]
    return total


def penalty_of_tree(fit: LeafFit, tree: int) -> float:
    """Return `reg_lambda`, times the share of the gradients that cancel within their leaves.

    That share is the noise. Where there is little, even a narrow leaf can tell its slope.
    """
    rows, roots, explained = fit.leaves.rows, fit.leaves.prediction.roots, 0.0
    for index in range(roots[tree], roots[tree + 1]):
        explained += abs(float(total_moment(fit, index * N_MOMENTS + _GRADIENTS)))
    quantity = gradient_quantity(rows, tree)
    total = greater(total_of(rows, quantity) * moment_scale(rows, quantity), 1.0)
    reg_lambda = lesser(fit.reg_lambda * moment_scale(rows, quantity + 1), _MAX_PENALTY)
    return reg_lambda * greater(1.0 - explained / total, 0.0)


def set_up_system(fit: LeafFit, index: int, reg_lambda: float) -> None:
    """Write a leaf's moments, with the penalties. A factor that does not vary is left out."""
    system, size, at = fit.systems, 1 + fit.leaves.width, index * N_MOMENTS
    for cell in range(at, at + N_MOMENTS):
        system[cell] = float(total_moment(fit, cell))
    system[at] = greater(system[at], 1.0)
    noise = power_of_two(4 + fit.leaves.rows.count_bits)  # more than the rows' rounding adds up to
    for own in range(1, size):
        term, diagonal = fit.leaves.terms[index * (size - 1) + own - 1], at + own * (N_FACTORS + 1)
        variance = system[diagonal] - system[at + own] * system[at + own] / system[at]
        if term.slope and variance > noise:
            spread = lesser(spread_of(fit, term.feature) * term.slope, 1e30)
            penalty = lesser(reg_lambda * spread * spread, _MAX_PENALTY)
            system[diagonal] += noise + _LEAST_PENALTY * variance + penalty
        else:
            term.slope, system[diagonal] = 0.0, _MAX_PENALTY


def solve_leaf(fit: LeafFit, tree: int, index: int, reg_lambda: float) -> None:
    """Turn a leaf's factors into its terms, by elimination on the upper triangle."""
    rows, system, size, at = fit.leaves.rows, fit.systems, 1 + fit.leaves.width, index * N_MOMENTS
    quantity, steps = gradient_quantity(rows, tree), at + _GRADIENTS
    set_up_system(fit, index, reg_lambda)
    for pivot in range(size):
        above = at + pivot * N_FACTORS
        for row in range(pivot + 1, size):
            ratio = system[above + row] / system[above + pivot]
            for column in range(row, size):
                system[at + row * N_FACTORS + column] -= ratio * system[above + column]
            system[steps + row] -= ratio * system[steps + pivot]
    unit, largest = moment_scale(rows, quantity + 1) / moment_scale(rows, quantity), 0.0
    for row in range(size - 1, 0, -1):
        for column in range(row + 1, size):
            system[steps + row] -= system[at + row * N_FACTORS + column] * system[steps + column]
        system[steps + row] = system[steps + row] / system[at + row * (N_FACTORS + 1)]
        largest += abs(system[steps + row] * unit) * (1.0 + abs(system[at + row] / system[at]))
    rate = fit.learning_rate * (fit.max_step / largest if largest > fit.max_step else 1.0)
    for row in range(1, size):
        term = fit.leaves.terms[index * (size - 1) + row - 1]
        if term.slope:
            term.centre += system[at + row] / system[at] / term.slope
            term.slope *= -rate * (system[steps + row] * unit)
