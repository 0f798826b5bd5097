"""Telling a long poll from an API that was slow. One load of a page cannot."""

from crawler.memory.cache import Recent

_REMEMBERED = 10_000


class LongPolls:
    """An address is a method and a URL without its query, in which a poll has its cursor."""

    def __init__(self) -> None:
        self._unanswered_once: Recent[str, bool] = Recent(_REMEMBERED)  # pages
        self._known: Recent[str, bool] = Recent(_REMEMBERED)  # addresses

    def explain(self, page: str, unanswered: set[str], answered: set[str]) -> bool:
        """Learns from one load, and says whether all that it left unanswered are long polls.

        A page's second such load shows that they are, even if their addresses change each time.
        """
        for address in answered - unanswered:
            self._known.discard(address)
        if not (self._unanswered_once.get(page) or all(map(self._known.get, unanswered))):
            self._unanswered_once.put(page, True)
            return False
        self._unanswered_once.discard(page)
        for address in unanswered:
            self._known.put(address, True)
        return True
