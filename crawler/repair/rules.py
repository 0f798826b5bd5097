"""One way to read a value from a page, and the call that does the same in a callback."""

from collections.abc import Callable
from enum import Enum
from typing import NamedTuple


class Way(Enum):
    """Each is the name of a response's method."""

    SCHEMA = "schema"
    LABEL = "labelled"
    SELECTOR = "get"


class Rule(NamedTuple):
    way: Way
    name: str  # a type of schema.org, a label or a selector
    detail: str | None = None  # the path within that type, or the attribute

    def call(self, quote: Callable[[str], str] = repr) -> str:
        keyword = "attr=" if self.way is Way.SELECTOR else ""
        detail = f", {keyword}{quote(self.detail)}" if self.detail else ""
        return f"response.{self.way.value}({quote(self.name)}{detail})"
