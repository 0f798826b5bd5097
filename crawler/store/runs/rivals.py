"""Which of several items readers get. These rules read and write nothing."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from crawler.store.runs.keeping import Standing


class Rival(NamedTuple):
    id: int
    page: int
    standing: int
    was_shown: bool
    visit: int = 0  # in which the site last gave it
    appeared: int = 0  # and in which it first did, on this page
    depth: int = 0  # by the road that led there first
    name: str = ""  # its page's URL, or its task's key
    is_copy: bool = False  # its page names another as canonical
    content: int = 0  # a hash
    essence: int = 0  # the same, without its ignored fields


def winner(rivals: Sequence[Rival], shortest: Callable[[Rival], int]) -> Rival | None:
    """Of items with one key, the newest, and then the nearest.

    The one that readers have is among them even if it is out, since time must not run backwards.
    `shortest` is slow, and gives a page's depth by its shortest road.
    """
    present = [rival for rival in rivals if rival.standing != Standing.OUT]
    if not present:
        return None
    current = _current(present)
    given = [rival for rival in current if rival.standing == Standing.GIVEN]
    if len(given) == 1:
        [best] = given
    elif given:
        best = min(given, key=lambda rival: (rival.is_copy, shortest(rival), rival.name, rival.id))
    else:
        best = min(
            current, key=lambda rival: (not rival.was_shown, rival.depth, rival.name, rival.id)
        )
    newer = (one for one in rivals if one.was_shown and one.visit > best.visit)
    return next((one for one in newer if one.standing or one.content != best.content), best)


def _current(rivals: Sequence[Rival]) -> list[Rival]:
    """Without those that a newer one has outdated.

    A page that only repeats itself outdates no page that is waiting for its turn, or two that
    disagree would win by turns for ever.
    """
    newest = max(rival.visit for rival in rivals)
    news = max(rival.appeared for rival in rivals)
    return [r for r in rivals if r.visit >= (news if r.standing == Standing.GIVEN else newest)]


def doubles(equal: Sequence[Rival]) -> list[Rival]:
    """Of equal items with no key, the kept ones that would add to the number that readers had.

    Those that have left the run are among `equal` too.
    """
    found = sum(rival.standing == Standing.GIVEN for rival in equal)
    kept = [rival for rival in equal if rival.standing == Standing.KEPT]
    had = sum(rival.was_shown for rival in equal)
    room = had - found if had or found else len(kept)  # a reparse may have made them all anew
    return sorted(kept, key=lambda rival: (not rival.was_shown, rival.id))[max(room, 0) :]
