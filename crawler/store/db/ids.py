"""A number for each of very many rows, in a few bytes a row."""

from array import array
from collections.abc import Iterator
from typing import Any

_BITS = 10
_BLOCK = 1 << _BITS


class ById:
    """Rows that were given no number have 0. `typecode` is that of `array`."""

    def __init__(self, typecode: str = "B") -> None:
        self._blank = array(typecode, [0]) * _BLOCK
        self._blocks: dict[int, array[Any]] = {}

    def __getitem__(self, id_: int) -> Any:
        return self._blocks.get(id_ >> _BITS, self._blank)[id_ % _BLOCK]

    def __setitem__(self, id_: int, value: Any) -> None:
        if (block := self._blocks.get(id_ >> _BITS)) is None:
            block = self._blocks[id_ >> _BITS] = self._blank[:]
        block[id_ % _BLOCK] = value

    def items(self) -> Iterator[tuple[int, Any]]:
        """Each id that has a number, and that number."""
        for number, block in sorted(self._blocks.items()):
            yield from (pair for pair in enumerate(block, number << _BITS) if pair[1])

    def count(self) -> int:
        """Of the ids that have a number."""
        return sum(_BLOCK - block.count(0) for block in self._blocks.values())

    def having(self, *values: int) -> Iterator[int]:
        for number, block in sorted(self._blocks.items()):
            if any(value in block for value in values):
                yield from (id_ for id_, one in enumerate(block, number << _BITS) if one in values)
