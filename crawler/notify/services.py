"""The services that `notify` names. Their URLs are secrets, so each is known by its place.

Apprise logs a URL that it cannot read, and urllib3 the path of each request. So their lines are
dropped while they work for us, and only a status is taken from them.
"""

import contextlib
import logging
import re
import threading
from collections.abc import Collection, Iterator
from contextvars import ContextVar
from typing import Any

from crawler.errors import UsageError, import_extra
from crawler.notify.messages import Message
from crawler.options.settings import Settings

log = logging.getLogger("crawler")

PATIENCE = 30  # seconds for one message to one service

_TALKERS = ("apprise", "urllib3.connection", "urllib3.connectionpool", "urllib3.poolmanager")
_overheard: ContextVar[list[str] | None] = ContextVar("overheard", default=None)
# A comma may also be within a URL, as between the recipients of a mail.
_BETWEEN_URLS = re.compile(r"[\s,]+(?=[a-zA-Z0-9]+://)")
_STATUS = re.compile(r"error=([1-5]\d\d)\b")


def check(settings: Settings) -> None:
    """Refuse now what would otherwise fail on the night when it is needed."""
    urls = _urls(settings)
    for place, url in enumerate(urls):
        with _overhearing():
            if not _notifier(url):
                raise UsageError(
                    f"URL {place + 1} of {len(urls)} in 'notify' is not one that Apprise can use. "
                    "A plain webhook is jsons://HOST/PATH, or json:// without TLS"
                )


class Services:
    """One that fails is not tried again by the same command, so its messages keep their order."""

    def __init__(self, settings: Settings) -> None:
        self._urls = _urls(settings)
        self._failed: set[int] = set()

    def lacks(self, reached: Collection[int]) -> bool:
        return any(place not in reached for place in range(len(self._urls)))

    def send(self, message: Message, besides: Collection[int] = ()) -> list[int]:
        """Returns the places of those that took it."""
        reached = []
        for place, url in enumerate(self._urls):
            if place in besides or place in self._failed:
                continue
            if why := _send_in_time(url, message):
                self._failed.add(place)
                which = f"URL {place + 1} of {len(self._urls)}"
                log.warning("notify: %s did not take '%s': %s", which, message.title, why)
            else:
                reached.append(place)
        return reached


def _urls(settings: Settings) -> list[str]:
    given = [settings.notify] if isinstance(settings.notify, str) else settings.notify or []
    return [url for text in given for url in _BETWEEN_URLS.split(text.strip()) if url]


def _notifier(url: str) -> Any:
    """None for a bad URL."""
    apprise = import_extra("apprise", "notify")
    # Its own threads would escape `_overhearing`, and a hung one would keep the process alive.
    notifier = apprise.Apprise(asset=apprise.AppriseAsset(async_mode=False))
    with contextlib.suppress(Exception):  # whose text may hold the URL
        if notifier.add(url):
            return notifier
    return None


def _send_in_time(url: str, message: Message) -> str | None:
    """Returns why it failed. Apprise limits each read, but a trickle of bytes can last for ever."""
    outcome: list[str | None] = []
    thread = threading.Thread(
        target=lambda: outcome.append(_send(url, message)), name="notify", daemon=True
    )
    thread.start()
    thread.join(PATIENCE)
    return outcome[0] if outcome else f"it gave no answer in {PATIENCE} s"


def _send(url: str, message: Message) -> str | None:
    with _overhearing() as lines:
        try:
            if not (notifier := _notifier(url)):
                return "Apprise cannot use it"
            # Told that the body is text, Apprise escapes it for a service that takes HTML.
            if notifier.notify(message.body, message.title, message.tone, body_format="text"):
                return None
        except UsageError as error:
            return str(error)
        except Exception as error:
            return f"Apprise raised {type(error).__name__}"
    if status := _STATUS.search("\n".join(lines)):
        return f"it answered {status[1]}"
    return "it could not be reached, or refused the message"


@contextlib.contextmanager
def _overhearing() -> Iterator[list[str]]:
    """Only in this thread: a program that uses these libraries itself keeps their lines."""
    for name in _TALKERS:
        logging.getLogger(name).addFilter(_is_not_ours)
    lines: list[str] = []
    token = _overheard.set(lines)
    try:
        yield lines
    finally:
        _overheard.reset(token)


def _is_not_ours(record: logging.LogRecord) -> bool:
    if (lines := _overheard.get()) is not None:
        lines.append(record.getMessage())
    return lines is None
