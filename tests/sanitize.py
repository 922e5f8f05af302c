"""Tree configurations, "linear" and "spread", briefly: a program for compute-sanitizer to watch.

compute-sanitizer --tool memcheck --error-exitcode 1 python -m tests.sanitize [NAME ...]
"""

import sys

import cupy
import numpy as np
from scipy import sparse

from gbdt_sk import LinearBooster, LinearBoosterClassifier
from gbdt_sk._backends.cuda import trainer
from gbdt_sk._learner.linear import fit
from tests.compare import outputs
from tests.configurations import CONFIGURATIONS
from tests.peers.threads import fit_together
from tests.tables import uniform

ROUNDS = 3  # enough for two kinds of tree, and for a graph of launches


class Unpooled:
    """One allocation for each array, since an overrun inside a pool would go unseen."""

    def malloc(self, size):
        return cupy.cuda.MemoryPointer(cupy.cuda.Memory(size), 0)

    def free_all_blocks(self):
        pass


def check_trees(names):
    for name in names:
        trainer.HISTOGRAM_POOL_BYTES = 1 << 20 if name == "depthwise leaves" else 1 << 30
        estimator, X = CONFIGURATIONS[name].fit(device="cuda", n_estimators=ROUNDS)
        outputs(estimator, X[:301]), outputs(estimator, X[:3])
        estimator.shap_values(X[:33]), estimator.shap_interaction_values(X[:2])
        print(name, flush=True)


def check_spread():
    """The second peer has no rows."""
    for name in ["depthwise leaves", next(iter(CONFIGURATIONS))]:
        CONFIGURATIONS[name].fit(
            lambda estimator, data: fit_together(estimator, data, [0, 1, 2])[0],
            device="cuda",
            n_estimators=1,
        )
        print("spread", name, flush=True)


def check_linear():
    """One row, one column, empty columns, rows that are no multiple of a block, many classes."""
    shapes = [(1, 1, 0), (1, 17, 0), (33, 1, 2), (131, 140, 0), (4099, 5, 3), (257, 2, 40)]
    for n_rows, n_columns, n_classes in shapes:
        X = np.floor(4 * uniform(0, n_rows, n_columns))
        X[:, 1::3] = 0
        y = np.arange(n_rows) % (n_classes or 7)
        cls = LinearBoosterClassifier if n_classes else LinearBooster
        model = cls(n_estimators=1, tol=0, top_k=2, device="cuda")
        for fit.MAX_GRAM_VARIABLES, selector in [(768, "cyclic"), (0, "cyclic"), (0, "greedy")]:
            for table, levels in [(X, [0]), (sparse.csr_array(X), None)]:
                model.set_params(feature_selector=selector, categorical_features=levels)
                outputs(model.fit(table, y), table)
        print("linear", n_rows, n_columns, n_classes, flush=True)


if __name__ == "__main__":
    cupy.cuda.MemoryPool = Unpooled
    names = sys.argv[1:] or ["linear", "spread", *CONFIGURATIONS]
    check_trees([name for name in names if name not in ("linear", "spread")])
    if "spread" in names:
        check_spread()
    if "linear" in names:
        check_linear()
