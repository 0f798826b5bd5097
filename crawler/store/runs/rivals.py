"""Which of several items readers get. These rules read and write nothing."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from crawler.store.runs.keeping import Standing


class Rival(NamedTuple):
    id: int
    page: int
    standing: int
    was_shown: bool
    seen_at: int = 0  # the visit of its page's last good answer
    depth: int = 0  # by the road that led there first
    name: str = ""  # its page's URL, or its task's key
    is_copy: bool = False  # its page names another as canonical


def winner(rivals: Sequence[Rival], shortest: Callable[[Rival], int]) -> Rival:
    """Of items with one key. `shortest` is slow, and gives a page's depth by its shortest road."""
    today = [rival for rival in rivals if rival.standing == Standing.TODAY]
    if len(today) == 1:
        return today[0]
    if today:
        return min(today, key=lambda rival: (rival.is_copy, shortest(rival), rival.name, rival.id))
    return min(rivals, key=lambda r: (not r.was_shown, -r.seen_at, r.depth, r.name, r.id))


def doubles(equal: Sequence[Rival]) -> list[Rival]:
    """Of equal items with no key, the kept ones that would add to the number that readers had.

    Those that have left the run are among `equal` too.
    """
    found = sum(rival.standing == Standing.TODAY for rival in equal)
    kept = [rival for rival in equal if rival.standing == Standing.KEPT]
    had = sum(rival.was_shown for rival in equal)
    room = had - found if had or found else len(kept)  # a reparse may have made them all anew
    return sorted(kept, key=lambda rival: (not rival.was_shown, rival.id))[max(room, 0) :]
