"""The page of all jobs: first those that need their owner, and then the rest in a table."""

from datetime import UTC, datetime

from crawler.report.health import Health
from crawler.report.markup import Content, Html, join, minute, note, table, tag
from crawler.report.page import document
from crawler.report.verdict import mark
from crawler.text.units import count


def index(jobs: list[Health]) -> str:
    troubled = [one for one in jobs if one.needs_you]
    rest = [one for one in jobs if not one.needs_you]
    if troubled:
        title = f"{len(troubled):,} of {count(len(jobs), 'job')} "
        title += "needs you" if len(troubled) == 1 else "need you"
    else:
        title = "No job needs you"
    heads = ["Job", "Verdict", "Last run", "Items", "New", "Changed", "Gone"]
    others = tag("h2", f"The other {len(rest):,}") if troubled and len(rest) > 1 else None
    body = join(
        tag("h1", title),
        note(f"Reported {minute(datetime.now(UTC).isoformat())} UTC."),
        *map(_card, troubled),
        tag("section", others, table(heads, map(_row, rest), "jobs")) if rest else None,
    )
    return document(title, body)


def _name(one: Health) -> Html:
    return tag("a", one.job, href=one.page) if one.page else join(one.job)


def _card(one: Health) -> Html:
    tone, word, headline, body = one.finding
    facts = None
    if one.facts:
        status = one.facts.status
        began = "ended" if status["run"]["ended"] else "began"
        items = count(status["items"], "item")
        facts = note(f"Run {status['run']['run']} {began} {_age(one)}. Readers get {items}.")
    heading = tag("h2", mark(tone), _name(one))
    said = tag("p", tag("b", f"{word}: "), headline)
    return tag("div", heading, said, body, facts, class_=f"verdict brief {tone}")


def _row(one: Health) -> tuple[Content, ...]:
    verdict = tag("span", mark(one.finding.tone), one.finding.word, class_=one.finding.tone)
    if not one.facts:
        return _name(one), verdict, *[None] * 5
    status = one.facts.status
    run = status["run"]
    changes = (run[name] if run["run"] > 1 else None for name in ("new", "changed", "gone"))
    return _name(one), verdict, _age(one), status["items"], *changes


def _age(one: Health) -> str:
    assert one.facts
    run = one.facts.status["run"]
    then = datetime.fromisoformat(run["ended"] or run["started"])
    minutes = int((datetime.fromisoformat(one.facts.moment) - then).total_seconds() // 60)
    if minutes >= 48 * 60:
        return f"{minutes // (24 * 60):,} days ago"
    if minutes >= 60:
        return f"{minutes // 60} h ago"
    return f"{minutes} min ago" if minutes > 0 else "just now"
