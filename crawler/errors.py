"""The errors that end one attempt, and those that end a run.

Setback            ends an attempt; stored with the work
  Retry            try again with backoff
    Blocked        the site turned us away
  Fail             give up now
    Unreadable     a PDF that gives no text
  Skip             must not be fetched
    Gone           a soft 404
  Postponed        not this work's fault: wait, and use no attempt
CrawlerError       ends the run with one message
  UsageError       the user's mistake; nothing was lost
  Halted           could not go on; the same command resumes
    Stop           the spider asked for that
"""

import importlib
import sysconfig
import traceback
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from types import ModuleType
from typing import Any

BARRED = "barred by robots.txt"
CONFLICTS = "task keys came again with another payload; the first was kept"


class Setback(Exception):
    """`cause` is the short label under which reports group it; `status` is HTTP's."""

    revives: Sequence[int] = ()  # rows that have failed for what now proves a ban or an outage
    page: Any = None  # the response that it is about, if there was one
    redirects: Any = None  # else those that came before it, as a `Page.redirects_only`

    def __init__(self, reason: object = "", *, cause: str = "", status: int | None = None) -> None:
        super().__init__(reason or cause or type(self).__name__)
        self.cause = cause or f"{type(self).__name__}: {self}"
        self.status = status


class Retry(Setback):
    """Try this page or stage again: after `after` seconds if given, else with backoff."""

    def __init__(
        self,
        reason: object = "",
        *,
        after: float | None = None,
        cause: str = "",
        status: int | None = None,
    ) -> None:
        super().__init__(reason, cause=cause, status=status)
        self.after = None if after is None else float(after)
        if self.after is not None and not abs(self.after) < float("inf"):
            raise ValueError(f"Retry(after=...) takes a number of seconds, not {after!r}")


class Blocked(Retry):
    """The site has turned us away: rest the proxy or pause the host, and use no attempt."""


class Fail(Setback):
    """Fail this page or task now, with this reason and no traceback."""


class Unreadable(Fail):
    """A PDF may be sound and yet give no text, so fetching it again would not help."""


class BadResult(Fail):
    """What user code gave cannot be stored. The fault is in the code, and not in the page."""


class DeadHost(Fail):
    """The host is not one to wait for, and is no longer being asked."""


class Skip(Setback):
    """`url` is the barred address, which is not the requested one after a redirect."""

    def __init__(self, cause: str, url: str) -> None:
        super().__init__(f"{cause}: {url}", cause=cause)
        self.url = url


class Gone(Skip):
    """This page is not there, whatever its status says: skip it, and remove its items."""

    def __init__(self, reason: object = "") -> None:
        Setback.__init__(self, cause=f"gone: {reason}" if reason else "gone")
        self.url = ""


class Wait(StrEnum):
    """Every reason for which work is put off."""

    PAUSED = "its host was paused"
    DOWN = "its host was down"
    BANNED = "its host had banned us"
    PROXY = "its proxy was resting"
    NETWORK = "our network was down"
    ROBOTS = "robots.txt came first"
    SHARED = "the page whose response it reuses came first"
    LOGIN = "a login began meanwhile"
    BLOCKED = "the spider's code blocked its request"
    NOT_STORED = "it had no stored response to replay"
    REPLAY_FAILED = "its stored response failed again, so it is fetched anew"
    OUTGROWN = "its older response now gives less, so it is due for a request"
    RECHECK = "it gave less than before, so it is fetched once more"
    UNCONFIRMED = "its 304 named another version, so it is fetched whole"
    STAGE_DOWN = "its stage was failing for every task"
    PARTIAL = "its download broke off, and continues"
    FILE_IN_USE = "another process was writing its file"
    SIGNAL = "the signal may have ended a child process"


class Postponed(Setback):
    def __init__(self, reason: Wait, until: float = 0) -> None:
        super().__init__(cause=reason.value)
        self.until = until


class CrawlerError(Exception):
    exit_code = 1


class UsageError(CrawlerError, ValueError):
    """A bad spider, setting, argument, file or database."""

    exit_code = 2


class Halted(CrawlerError):
    """The run could not go on. What it had committed is safe."""


class Stop(Halted):
    """Stop the run cleanly, with this work and the rest pending."""


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UsageError(
            f"this needs the '{extra}' extra ({error}); "
            f"in the crawler's source folder, run: pip install '.[{extra}]'"
        ) from None


_OURS = (f"{Path(__file__).parent}/", "<frozen ")
LIBRARIES = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"))


def explain(error: BaseException) -> tuple[str, str]:
    """The cause and the text to store. A traceback has the user's frames and none of ours."""
    if isinstance(error, Setback):
        return error.cause, str(error)
    report = traceback.TracebackException.from_exception(error)
    link: traceback.TracebackException | None = report
    while link:
        link.stack[:] = [frame for frame in link.stack if not frame.filename.startswith(_OURS)]
        link = link.__cause__ or link.__context__
    cause = type(error).__name__
    in_python = [frame for frame in report.stack if not frame.filename.endswith((".pyx", ".pxi"))]
    if own := [frame for frame in in_python if not frame.filename.startswith(LIBRARIES)]:
        cause += f": {Path(own[-1].filename).name} line {own[-1].lineno}"
    else:
        cause += f": {error}"
    return cause, "".join(report.format()).rstrip()
