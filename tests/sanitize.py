"""Short fits for compute-sanitizer to watch: tree configurations, "spread", and "linear 0" to 5.

compute-sanitizer --tool memcheck --error-exitcode 1 python -m tests.sanitize [NAME ...]
compute-sanitizer --tool racecheck --error-exitcode 1 python -m tests.sanitize --brief [NAME ...]
"""

import argparse
import warnings

import cupy
import numpy as np
from scipy import sparse

from gbdt_sk import LinearBooster, LinearBoosterClassifier
from gbdt_sk._backends.cuda.grow import grower, trainer
from gbdt_sk._backends.cuda.runtime import gpu
from gbdt_sk._linear import fit
from tests.compare import outputs
from tests.configurations import CONFIGURATIONS
from tests.peers.threads import fit_together
from tests.tables import uniform

ROUNDS = 3  # enough for two kinds of tree, and for a graph of launches
# One row, one column, empty columns, rows that are no multiple of a block, many classes.
SHAPES = [(1, 1, 0), (1, 17, 0), (33, 1, 2), (131, 140, 0), (4099, 5, 3), (257, 2, 40)]
LINEAR = {f"linear {index}": shape for index, shape in enumerate(SHAPES)}
# Racecheck follows every access to shared memory, on the host. These reach all code that has any.
BRIEF = [
    "rows sampled",
    "best first",
    "depthwise leaves",
    "least rows",
    "monotonic",
    "quantile",
    "pairwise ranking",
    "random cuts",
    "symmetric with limits",
    "symmetric, sparse",
    "random cuts, many bins",
    "many levels",
    "one category",
    "subsets, many bins",
    "vector leaves",
    "vector leaves, symmetric",
    "vector leaves, sparse",
    "sampled by gradient",
    "linear 2",
    "linear 4",
]
BRIEF_ROWS = 2500  # more than a tile


class Unpooled:
    """One allocation for each array, since an overrun inside a pool would go unseen."""

    def malloc(self, size):
        return cupy.cuda.MemoryPointer(cupy.cuda.Memory(size), 0)

    def free_all_blocks(self):
        pass


def fit_briefly(estimator, data):
    estimator.set_params(n_estimators=1, max_depth=3, max_leaves=7)
    return estimator.fit(**{name: values[:BRIEF_ROWS] for name, values in data.items()})


def check_trees(name, is_brief):
    trainer.HISTOGRAM_POOL_BYTES = 1 << 20 if name == "depthwise leaves" else 1 << 30
    train = [fit_briefly] if is_brief else []
    estimator, X = CONFIGURATIONS[name].fit(*train, device="cuda", n_estimators=ROUNDS)
    outputs(estimator, X[:301]), outputs(estimator, X[:3])
    estimator.shap_values(X[:33]), estimator.shap_interaction_values(X[:2])
    if not estimator.linear_tree:
        estimator.shap_values(X[:33], background=X[40:47])


def check_spread():
    """The second peer has no rows."""
    for name in ["depthwise leaves", "gamma", "quantile"]:
        CONFIGURATIONS[name].fit(
            lambda estimator, data: fit_together(estimator, data, [0, 1, 2])[0],
            device="cuda",
            n_estimators=1,
        )


def check_linear(n_rows, n_columns, n_classes):
    X = np.floor(4 * uniform(0, n_rows, n_columns))
    X[:, 1::3] = 0
    y = np.arange(n_rows) % (n_classes or 7)
    cls = LinearBoosterClassifier if n_classes else LinearBooster
    model = cls(n_estimators=1, tol=0, top_k=2, device="cuda")
    for fit.MAX_GRAM_VARIABLES, selector in [(768, "cyclic"), (0, "cyclic"), (0, "greedy")]:
        for table, categories in [(X, [0]), (sparse.csr_array(X), None)]:
            model.set_params(feature_selector=selector, categorical_features=categories)
            outputs(model.fit(table, y), table)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--brief", action="store_true")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "This model was fitted with an offset")
    cupy.cuda.MemoryPool = Unpooled
    if arguments.brief:  # a block then takes many tasks in turn, which is where barriers matter
        grower.BUILDS_GRAPHS = False  # racecheck does not finish a graph that has a loop
        gpu._BLOCKS_PER_MULTIPROCESSOR = 2
        gpu.Gpu.n_multiprocessors = property(lambda _: 1, lambda *_: None)
    every = BRIEF if arguments.brief else [*CONFIGURATIONS, "spread", *LINEAR]
    for name in arguments.names or every:
        if name == "spread":
            check_spread()
        elif name in LINEAR:
            check_linear(*LINEAR[name])
        else:
            check_trees(name, arguments.brief)
        print(name, flush=True)
