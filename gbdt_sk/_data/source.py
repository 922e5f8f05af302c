"""The user's table, opened but not yet interpreted."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gbdt_sk._data.columns import Array, Column
from gbdt_sk._data.messages import column_label
from gbdt_sk._peers import ALONE


class Source:
    """A table's shape and names, and its columns, each opened on first use and then kept.

    `matrix` is the whole table where that is one 2-D array of numbers, and `mask` marks the
    missing cells of a masked one. `sparse` is the whole table, as CSR, where that is sparse.
    """

    def __init__(
        self,
        name: str,
        shape: tuple[int, ...],
        open_column: Callable[[int, str], Column],
        *,
        names: tuple[str, ...] | None = None,
        matrix: Array | None = None,
        mask: np.ndarray | None = None,
        sparse: Any = None,
    ) -> None:
        self.name = name
        self.n_rows, self.n_columns = shape
        self.names = names
        self.matrix = matrix
        self.mask = mask
        self.sparse = sparse
        self.on_gpu = matrix is not None and not isinstance(matrix, np.ndarray)
        self.peers = ALONE  # those who have the table's other rows
        self.is_training_data = False
        self.has_data_in_index = False
        self._open_column = open_column
        self._columns: dict[int, Column] = {}

    def largest(self, values: np.ndarray) -> Any:
        """Return the maximum over all the table's rows, of values for those that are here."""
        return self.peers.max(values.max(axis=0, initial=-np.inf))

    def smallest(self, values: np.ndarray) -> Any:
        return self.peers.min(values.min(axis=0, initial=np.inf))

    def label(self, position: int) -> str:
        """How messages name a column."""
        return column_label(self.name, self.names, position)

    def column(self, position: int) -> Column:
        if position not in self._columns:
            self._columns[position] = self._open_column(position, self.label(position))
        return self._columns[position]
