"""An ONNX graph as plain values."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gbdt_sk._utils import AnyArray

# ONNX's numbers for its types.
FLOAT, INT64, STRING, DOUBLE = 1, 7, 8, 11
OPSETS = {"": 15, "ai.onnx.ml": 3}
_ML_OPERATORS = ("LabelEncoder", "TreeEnsembleRegressor")


class Operation(NamedTuple):
    """One node of the graph."""

    kind: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]  # an array stands for a tensor

    @property
    def domain(self) -> str:
        return "ai.onnx.ml" if self.kind in _ML_OPERATORS else ""


class Input(NamedTuple):
    """An input of the graph: a 2-D tensor of neighbouring columns."""

    name: str
    n_columns: int
    is_text: bool
    is_float32: bool


@dataclass
class Graph:
    """A graph under construction, for a model of its own or for a step of skl2onnx's."""

    prefix: str  # of the names that it makes up
    operations: list[Operation] = field(default_factory=list)
    constants: dict[str, AnyArray] = field(default_factory=dict)

    def add(self, kind: str, *inputs: Any, output: str | None = None, **attributes: Any) -> str:
        """Add a node and return its first output. An input that is no name becomes a constant."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        outputs = [output or f"{self.prefix}{kind}{len(self.operations)}"]
        outputs += [f"{outputs[0]}_indices"] * (kind == "TopK")
        self.operations.append(Operation(kind, names, outputs, attributes))
        return outputs[0]

    def _constant(self, value: Any) -> str:
        name = f"{self.prefix}constant{len(self.constants)}"
        self.constants[name] = np.asarray(value)
        return name
