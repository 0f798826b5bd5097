"""The services that `notify` names. Their URLs are secrets, so each is known by its place.

Apprise logs a URL that it cannot read, and urllib3 the path of each request. So their lines are
dropped while they work for us, and only the kind of failure is taken from them.
"""

import contextlib
import logging
import re
import threading
import time
from collections.abc import Collection, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

from crawler.errors import UsageError, import_extra
from crawler.notify.messages import Message
from crawler.options.settings import Settings

log = logging.getLogger("crawler")

PATIENCE = 30  # seconds that one service may waste in one command

_TALKERS = ("apprise", "urllib3.connection", "urllib3.connectionpool", "urllib3.poolmanager")
_overheard: ContextVar[list[str] | None] = ContextVar("overheard", default=None)
# A comma may also be within a URL, as between the recipients of a mail.
_BETWEEN_URLS = re.compile(r"[\s,]+(?=[a-zA-Z0-9]+://)")
_STATUS = re.compile(r"error=([1-5]\d\d)\b")
_COPY_REFUSED = re.compile("SMTP recipient .* was refused")  # and the mail went to the others
_SEE_OTHER = "303"  # it has taken the message
_REPOSTS = ("307", "308")  # any other redirect would be followed with a GET, and no message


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


class _Result(NamedTuple):
    is_taken: bool
    flaw: str | None = None


class Services:
    """A message that one refuses keeps no later message from it."""

    def __init__(self, settings: Settings) -> None:
        self._urls = _urls(settings)
        self._patience = [float(PATIENCE)] * len(self._urls)

    def lacks(self, reached: Collection[int]) -> bool:
        return any(place not in reached for place in range(len(self._urls)))

    def send(self, message: Message, besides: Collection[int] = ()) -> list[int]:
        """Returns the places of those that took it."""
        reached = []
        for place, url in enumerate(self._urls):
            if place in besides or self._patience[place] <= 0:
                continue
            started = time.monotonic()
            is_taken, flaw = _send_in_time(url, message, self._patience[place])
            if is_taken:
                reached.append(place)
            else:
                self._patience[place] -= time.monotonic() - started
            if flaw:
                which = f"URL {place + 1} of {len(self._urls)}"
                log.warning("notify: %s did not take '%s': %s", which, message.title, flaw)
        return reached


def _urls(settings: Settings) -> list[str]:
    given = [settings.notify] if isinstance(settings.notify, str) else settings.notify or []
    return [url for text in given for url in _BETWEEN_URLS.split(text.strip()) if url]


def _notifier(url: str, *, follows: bool = False) -> Any:
    """None for a bad URL."""
    apprise = import_extra("apprise", "notify")
    # Its own threads would escape `_overhearing`, and a hung one would keep the process alive.
    asset = apprise.AppriseAsset(async_mode=False, service_timeout=0, http_redirects=follows)
    notifier = apprise.Apprise(asset=asset)
    with contextlib.suppress(Exception):  # whose text may hold the URL
        if notifier.add(url):
            if "overflow=" not in url.lower():  # by default it sends more than a service takes
                notifier[0].overflow_mode = apprise.OverflowMode.TRUNCATE
            return notifier
    return None


def _send_in_time(url: str, message: Message, seconds: float) -> _Result:
    """Apprise limits each read, but a trickle of bytes can last for ever."""
    results: list[_Result] = []
    thread = threading.Thread(
        target=lambda: results.append(_send(url, message)), name="notify", daemon=True
    )
    thread.start()
    thread.join(seconds)
    return results[0] if results else _Result(False, f"it gave no answer in {PATIENCE} s")


def _send(url: str, message: Message, *, follows: bool = False) -> _Result:
    with _overhearing() as lines:
        try:
            if not (notifier := _notifier(url, follows=follows)):
                return _Result(False, "Apprise cannot use it")
            recipients = _watch_recipients(notifier[0])
            # Told that the body is text, Apprise escapes it for a service that takes HTML.
            if notifier.notify(message.body, message.title, message.tone, body_format="text"):
                return _Result(True)
        except UsageError as error:
            return _Result(False, str(error))
        except Exception as error:
            return _Result(False, f"Apprise raised {type(error).__name__}")
    # Apprise calls these failures, but those who have it would then get it every night.
    if recipients or any(map(_COPY_REFUSED.match, lines)):
        return _Result(True, "some of its recipients were refused, and the others have it")
    if not (status := _STATUS.search("\n".join(lines))):
        return _Result(False, "it could not be reached, or refused the message")
    if status[1] in _REPOSTS and not follows:
        return _send(url, message, follows=True)
    if status[1] == _SEE_OTHER:
        return _Result(True)
    moved = "; give its new URL" if status[1].startswith("3") else ""
    return _Result(False, f"it answered {status[1]}{moved}")


def _watch_recipients(service: Any) -> list[object]:
    """It fills with those that take the message. A service reports each to `mark_delivered`."""
    recipients: list[object] = []
    mark = service.mark_delivered

    def note(key: object, per_message: bool = False) -> None:
        recipients.extend([] if per_message else [key])
        mark(key, per_message)

    service.mark_delivered = note
    return recipients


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
