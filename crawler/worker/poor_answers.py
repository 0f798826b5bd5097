"""Answers that are too poor to believe, given what the same page gave before.

A ban notice or a challenge often has status 200, and a callback then makes nothing of it, or an
item of nulls. Code that was mended for a new design does the same with an old response.
"""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from crawler.errors import BadResult
from crawler.records.jsontext import has_value, is_empty
from crawler.records.work import Census, Gave, Item

BLANK = (
    "its items had {lost} in the last accepted run, and now none has. If the page is gone or is a "
    "ban notice, raise Gone or Blocked in check_response; otherwise mend the selectors"
)
FORGETFUL = (
    "its callback gave items, and gave none when it ran again for a nearer link to the page. "
    "If it skips what it has seen, let it yield every time, and set item_key to remove doubles"
)


class Forgetful(BadResult):
    """Fetching the page again would only make its empty answer stand."""


def has_emptied(before: int, now: int) -> bool:
    """Such an answer stands if a second request gives it too."""
    lost = before & ~now
    return bool(lost & Gave.ITEMS or (lost & Gave.LINKS and not now))


def has_lost_keys(before: int, now: int) -> bool:
    return bool(now & Gave.ITEMS and before & ~now & Gave.KEYS)


def known_values(urls: Iterable[str], meta: Mapping[str, Any]) -> list[Any]:
    """What a callback has before it reads its page. `meta` may carry a half-made item."""
    inner = (value for one in meta.values() if isinstance(one, dict) for value in one.values())
    return [*urls, *meta.values(), *inner]


def if_blank(
    items: Sequence[Item], known: list[Any], shared: Mapping[str, Any], ignored: Collection[str]
) -> set[str] | None:
    """If the items have only what no page is needed for, the fields that are not empty.

    False and zero beside a URL may well be true, as of a product that has sold out.
    """
    present: set[str] = set()
    has_any = False
    for item in items:
        for name, value in json.loads(item.data).items():
            if name in ignored or is_empty(value):
                continue
            present.add(name)
            if has_value(value):
                if value not in known and shared.get(name) != value:
                    return None
                has_any = True
    return present if has_any else set()


def has_shrunk(before: Census, now: Census, *, is_linked: bool) -> bool:
    """Whether today's code gets less out of an older response than the accepted answer has.

    A page that nothing links to is never requested again, so it does lose what the code drops.
    """
    for name, amount in now.filled.items():
        if amount < before.filled.get(name, 0):
            return True
    if not is_linked:
        return before.items > 0 and now.items == 0
    has_fewer_values = sum(now.filled.values()) < sum(before.filled.values())
    return has_fewer_values or now.items < before.items or now.links < before.links
