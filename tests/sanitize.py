"""Every configuration, briefly, on the GPU: a program for compute-sanitizer to watch.

compute-sanitizer --tool memcheck --error-exitcode 1 python -m tests.sanitize [NAME ...]
"""

import sys

import cupy

from gbdt_sk._backends.cuda import trainer
from tests.compare import outputs
from tests.configurations import CONFIGURATIONS


class Unpooled:
    """One allocation for each array, since an overrun inside a pool would go unseen."""

    def malloc(self, size):
        return cupy.cuda.MemoryPointer(cupy.cuda.Memory(size), 0)

    def free_all_blocks(self):
        pass


if __name__ == "__main__":
    cupy.cuda.MemoryPool = Unpooled
    for name in sys.argv[1:] or CONFIGURATIONS:
        trainer.HISTOGRAM_POOL_BYTES = 1 << 20 if name == "depthwise leaves" else 1 << 30
        estimator, X = CONFIGURATIONS[name].fit(device="cuda", n_estimators=1)
        outputs(estimator, X[:301])
        print(name, flush=True)
