"""Results as rows of plain values, and the two questions that claims and figures ask of them."""

from collections.abc import Iterable
from typing import Any

import numpy as np

Row = dict[str, Any]


class ResultTable(list[Row]):
    """A list of rows."""

    def where(self, **wanted: Any) -> ResultTable:
        """The rows that have these values."""
        return ResultTable(row for row in self if all(row.get(k) == v for k, v in wanted.items()))

    def distinct(self, column: str) -> list[Any]:
        """A column's values, each once, in the order of the rows."""
        return list(dict.fromkeys(row[column] for row in self))

    def mean(self, column: str) -> float:
        """The mean of a column."""
        return float(np.mean([row[column] for row in self]))

    def curve(self, column: str, along: str, at: Iterable[Any] | None = None) -> np.ndarray:
        """The mean of a column at each value of another one, by default in rising order."""
        values = sorted(self.distinct(along)) if at is None else at
        return np.array([self.where(**{along: value}).mean(column) for value in values])
