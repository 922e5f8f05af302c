"""What a model remembers of its training columns."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from gbdt_sk._utils import cached_property

Kind: TypeAlias = Literal["number", "category", "datetime", "duration"]
Category: TypeAlias = str | int | float | bool


@dataclass(frozen=True)
class Feature:
    """One column. A categorical one is encoded as each value's position in `categories`."""

    kind: Kind
    categories: tuple[Category, ...] = ()


@dataclass(frozen=True)
class Schema:
    """The columns in order, with their names if the table had text names."""

    features: tuple[Feature, ...]
    names: tuple[str, ...] | None = None

    @property
    def labels(self) -> tuple[str, ...]:
        """The names, or else scikit-learn's stand-ins."""
        return self.names or tuple(f"x{position}" for position in range(len(self.features)))

    @cached_property
    def is_all_numbers(self) -> bool:
        """Cached, so that predicting one row takes no time for each column."""
        return all(feature.kind == "number" for feature in self.features)
