"""Answers that are too poor to believe, given what the same page gave before.

A ban notice or a challenge often has status 200, and a callback then makes nothing of it, or an
item of nulls.
"""

from crawler.records.work import Gave

BLANK = (
    "its items had {lost} in the last accepted run, and now none has. If the page is gone or is a "
    "ban notice, raise Gone or Blocked in check_response; otherwise mend the selectors"
)


def has_emptied(before: int, now: int) -> bool:
    """Such an answer stands if a second request gives it too."""
    lost = before & ~now
    return bool(lost & Gave.ITEMS or (lost & Gave.LINKS and not now))


def blanked(before: int, now: int, *, has_item_key: bool) -> str | None:
    """What its items have all lost, if anything. Such an answer never stands."""
    lost = before & ~now if now & Gave.ITEMS else 0
    if lost & Gave.KEYS and has_item_key:
        return "their item_key"
    return "some value" if lost & Gave.VALUES else None
