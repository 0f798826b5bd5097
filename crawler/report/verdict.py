"""What a reader must know first, and what to do about it."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from crawler.repair import Suggestion
from crawler.report.markup import Html, join, minute, tag
from crawler.store import Overview
from crawler.text.units import count, first_few

Command = Callable[..., str]  # from a command's name and further words to its whole line

_HOSTS = 5
_MARKS = {"bad": "!", "open": "…", "good": "✓"}


class Finding(NamedTuple):
    tone: str
    word: str
    headline: str
    body: Html


def findings(facts: Overview, command: Command) -> list[Finding]:
    """The gravest first."""
    return [*map(Finding._make, [*_findings(facts, command)] or [_ending(facts)])]


def verdict(facts: Overview, command: Command, selectors: list[Suggestion]) -> tuple[str, Html]:
    """The gravest finding in a word, and all of them in full."""
    every = findings(facts, command)
    if selectors:
        found = [advice(f"For {one.field}, this {one.support}", one.call) for one in selectors]
        more = advice("To see others", command("repair"))
        headline = "these selectors give the last accepted values"
        every.append(Finding("open", "Repair", headline, join(*found, more)))
    return every[0].word, join(*(_box(*finding) for finding in every))


def advice(purpose: str, line: str) -> Html:
    return tag("p", f"{purpose}: ", tag("code", line, class_="command"))


def mark(tone: str) -> Html:
    return tag("span", _MARKS[tone], class_="mark", aria_hidden="true")


def _box(tone: str, word: str, headline: str, body: Html) -> Html:
    return tag("div", tag("h2", mark(tone), f"{word}: {headline}"), body, class_=f"verdict {tone}")


def _findings(facts: Overview, command: Command) -> Iterator[tuple[str, str, str, Html]]:
    status, run = facts.status, facts.status["run"]
    unit, left = unit_of(facts), status["pending"] + status["processing"] - status["deferred"]
    if facts.held:
        instead = f"still get run {facts.accepted.run}" if facts.accepted.run else "get nothing"
        headline = f"readers {instead}, not run {run['run']}"
        accept = advice("If the loss is real", command("accept"))
        mend = None if status["stages"] else advice("If you mend the spider", command("reparse"))
        yield "bad", "Held", headline, join(tag("ul", *_drops(facts)), mend, accept)
    if (accepted := status["accepted"]) and accepted["stale"]:
        headline = f"{accepted['stale']:,} of {count(accepted['items'], 'item')} not confirmed"
        since = tag("p", f"The oldest was last seen on {minute(accepted['stale_since'])} UTC.")
        stale = (
            "Stale",
            headline,
            join(since, advice("To see which", command("export", "--with-source"))),
        )
    else:
        stale = None
    if stale and accepted["too_stale"]:
        yield "bad", *stale
    if (fault := status["item_fault"]) and status["items"]:
        listing = advice("To list them", command("export", "-o", "-"))
        yield "bad", "Failures", count(status["items"], fault), listing
    if status["failed"]:
        worst = facts.failures[0]
        cause = tag("p", "The commonest cause is ", tag("b", worst.cause), f" ({worst.amount:,}).")
        ended = status["done"] + status["failed"] + status["skipped"]
        headline = f"{status['failed']:,} of {count(ended, unit)}"
        yield "bad", "Failures", headline, join(cause, advice("To try again", command("retry")))
    if stale and not accepted["too_stale"]:
        yield "open", *stale
    withheld = None
    if run["hidden"] and run["state"] == "running":
        withheld = tag("p", f"Readers get run {facts.accepted.run} until run {run['run']} ends.")
    resume = join(withheld, advice("To resume", command("")))
    if status["workers"]:
        headline = f"{count(left, unit)} to go, with {count(len(status['workers']), 'worker')}"
        yield "open", "Running", headline, join(withheld)
    elif hosts := facts.waiting_for:
        names = tag("p", first_few(hosts, _HOSTS))
        yield "bad", "Stranded", f"{count(len(hosts), 'host')} down or paused", join(names, resume)
    elif left or withheld or not status["seeded"]:
        yield "open", "Stopped", f"run {run['run']} has {count(left, unit)} pending", resume


def _drops(facts: Overview) -> Iterator[Html]:
    for drop in facts.status["run"]["drops"]:
        examples = [tag("code", example, class_="example") for example in drop["examples"]]
        reason = drop["reason"]
        where = tag("span", ", as on", *examples, class_="detail") if examples else None
        yield tag("li", reason[0].upper() + reason[1:], where)


def _ending(facts: Overview) -> tuple[str, str, str, Html]:
    status, run = facts.status, facts.status["run"]
    if status["item_fault"] and status["done"]:
        done = tag("p", f"{count(status['done'], unit_of(facts))} checked.")
        return "good", "Fine", f"no {status['item_fault']}s", done
    if not status["items"]:
        done = tag("p", f"{count(status['done'], unit_of(facts))} done, and nothing failed.")
        return "open", "Empty", f"run {run['run']} finished with no items", done
    changes = None
    if run["run"] > 1 and run["new"] is not None:
        changes = tag("p", "Items: {new:,} new, {changed:,} changed, {gone:,} gone.".format(**run))
    warned = tag("p", "There are warnings below.") if status["warnings"] else None
    blank = [name for name, amount in facts.accepted.filled.items() if not amount]
    suspect = tag("p", "Never seen filled: ", tag("b", ", ".join(blank))) if blank else None
    body = join(changes, suspect, warned)
    return "good", "Fine", f"run {run['run']} finished, and nothing failed", body


def unit_of(facts: Overview) -> str:
    return "task" if facts.status["stages"] else "page"
