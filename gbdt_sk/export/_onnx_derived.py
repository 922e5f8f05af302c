"""Derived columns in an ONNX graph: their own code runs, on tensors that record what it does."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from gbdt_sk.export._onnx_nodes import DOUBLE, INT64, Graph


def _operator(kind: str) -> Callable[["Tensor", Any], "Tensor"]:
    return lambda self, other: self.maths.apply(kind, self, other)


@dataclass(frozen=True, eq=False)
class Tensor:
    """A [row][1] value of the graph."""

    maths: "GraphMaths"
    name: str

    __add__ = __radd__ = _operator("Add")
    __mul__ = __rmul__ = _operator("Mul")
    __sub__, __truediv__, __lt__ = _operator("Sub"), _operator("Div"), _operator("Less")
    __eq__ = _operator("Equal")  # type: ignore[assignment]


@dataclass(frozen=True)
class GraphMaths:
    """The part of NumPy that a `Block` offers."""

    graph: Graph
    asarray = staticmethod(np.asarray)

    def apply(self, kind: str, *inputs: Any, **attributes: Any) -> Tensor:
        names = (x.name if isinstance(x, Tensor) else np.asarray(x, np.float64) for x in inputs)
        return Tensor(self, self.graph.add(kind, *names, **attributes))

    def floor(self, values: Tensor) -> Tensor:
        return self.apply("Floor", values)

    def where(self, condition: Tensor, if_true: Any, if_false: Any) -> Tensor:
        return self.apply("Where", condition, if_true, if_false)

    def take(self, values: np.ndarray, positions: Tensor) -> Tensor:
        return self.apply("Gather", values, positions)

    def searchsorted(self, points: np.ndarray, values: Tensor, side: str) -> Tensor:
        is_past = self.apply("Less" if side == "left" else "LessOrEqual", points, values)
        return Tensor(
            self, self.graph.add("ReduceSum", self.apply("Cast", is_past, to=INT64).name, [1])
        )


@dataclass(frozen=True)
class GraphBlock:
    """The `Block` of a graph's inputs."""

    xp: GraphMaths
    column: Callable[[int], str]
    categories: dict[int, str]

    def numbers(self, column: int) -> Tensor:
        return Tensor(self.xp, self.xp.graph.add("Cast", self.column(column), to=DOUBLE))

    def codes(self, column: int) -> Tensor:
        return Tensor(self.xp, self.categories[column])

    def texts(self, column: int) -> NoReturn:
        raise ValueError(
            "ONNX cannot hold the scores of a text column. Fit with "
            'derived_features=["dates", "arithmetic"], and without text_features.'
        )
