"""A fit's state on the GPU. Rounds are queued; the host reads one while the next runs."""

from collections.abc import Callable

import cupy
import numpy as np

from gbdt_sk._backends.cuda.grow.grower import TreeGrower
from gbdt_sk._backends.cuda.runtime.gpu import Gpu
from gbdt_sk._backends.growth import allocate_growths
from gbdt_sk._backends.layout import Node
from gbdt_sk._backends.protocol import PARTS, GrownTree, RoundReport, TreeProblem
from gbdt_sk._backends.structs import address_of
from gbdt_sk._utils import AnyArray

HISTOGRAM_POOL_BYTES = 1 << 30
_POSTING_BLOCKS = 8


class CudaTrainer:
    """The `Trainer` protocol: a round is only queued when `start_round` returns."""

    lookahead = 1

    def __init__(self, problem: TreeProblem, gpu: Gpu) -> None:
        self._problem = problem
        self._gpu = gpu
        growths = allocate_growths(gpu, problem, HISTOGRAM_POOL_BYTES)
        self._growers = [TreeGrower(gpu, problem, growth) for growth in growths]
        self._report_buffers = self._make_report_buffers()
        self._n_rounds = 0
        problem.train.evaluate()

    def start_round(self, keys: list[int], learning_rate: float) -> Callable[[], RoundReport]:
        gpu, problem = self._gpu, self._problem
        grower = self._growers[next(problem.rule_schedule)]
        buffer = self._report_buffers[self._n_rounds % len(self._report_buffers)]
        self._n_rounds += 1
        large_trees = []
        for output, key in enumerate(keys):
            grower.grow(output, key, learning_rate)
            if grower.is_queued:
                places = _pointer(buffer["nodes"][output]), _pointer(buffer["n_nodes"][output:])
                gpu.launch("post_tree", _POSTING_BLOCKS, grower.state, *places)
            else:
                large_trees.append(grower.download_tree())
        parts = list(zip(problem.parts, PARTS, strict=False))
        for part, name in parts:
            part.evaluate()
            gpu.run("post_words", 1, part.sums, _pointer(buffer[name]), np.int64(part.sums.size))
        delivered = gpu.stream.record(cupy.cuda.Event(disable_timing=True))

        def report() -> RoundReport:
            delivered.synchronize()
            trees = large_trees or [
                GrownTree(nodes[:count].copy().reshape(-1).view(Node.dtype))
                for nodes, count in zip(buffer["nodes"], buffer["n_nodes"], strict=True)
            ]
            return RoundReport(trees, [part.mean_losses(buffer[name]) for part, name in parts])

        return report

    def _make_report_buffers(self) -> AnyArray:
        """Pinned memory for the results of each round in flight."""
        n_outputs, parts = len(self._problem.train.scores), self._problem.parts
        n_nodes = max(each.growth.node_capacity if each.is_queued else 1 for each in self._growers)
        fields = [
            *((name, np.int64, part.sums.shape) for name, part in zip(PARTS, parts, strict=False)),
            ("nodes", np.uint8, (n_outputs, n_nodes, Node.dtype.itemsize)),
            ("n_nodes", np.int32, (n_outputs,)),
        ]
        buffer = np.dtype(fields, align=True)
        return self._gpu.pinned((self.lookahead + 1) * buffer.itemsize).view(buffer)


def _pointer(pinned: AnyArray) -> np.uint64:
    return np.uint64(address_of(pinned))
