"""Remembering: a bounded cache that keeps memory flat, and a value that is computed once."""

from collections import OrderedDict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Recent(Generic[K, V]):
    """A mapping that forgets what was used longest ago once its weights pass `capacity`."""

    def __init__(self, capacity: int) -> None:
        self._room = capacity
        self._entries: OrderedDict[K, tuple[V, int]] = OrderedDict()

    def get(self, key: K) -> V | None:
        if (entry := self._entries.get(key)) is None:
            return None
        self._entries.move_to_end(key)
        return entry[0]

    def put(self, key: K, value: V, weight: int = 1) -> V:
        self.discard(key)
        self._room -= weight
        while self._room < 0 and self._entries:
            self._room += self._entries.popitem(last=False)[1][1]
        self._entries[key] = (value, weight)
        return value

    def discard(self, key: K) -> None:
        if entry := self._entries.pop(key, None):
            self._room += entry[1]


class lazy(Generic[V]):
    """Python 3.11's `cached_property` takes one lock for all instances; a page needs none."""

    def __init__(self, compute: Callable[[Any], V]) -> None:
        self._compute = compute

    def __get__(self, instance: Any, owner: Any = None) -> V:
        if instance is None:
            raise AttributeError(self._compute.__name__)
        value = instance.__dict__[self._compute.__name__] = self._compute(instance)
        return value

    if TYPE_CHECKING:  # an assignment goes to the instance

        def __set__(self, instance: Any, value: V) -> None: ...
