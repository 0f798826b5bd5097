"""The document around a report's verdict and sections."""

import base64
import hashlib
from importlib import resources

from crawler.repair import Suggestion
from crawler.report.markup import Html, join, minute, note, tag
from crawler.report.sections import sections, timing
from crawler.report.verdict import Command, unit_of, verdict
from crawler.store import Overview


def page(facts: Overview, command: Command, selectors: list[Suggestion]) -> str:
    job, run = facts.status["job"], facts.status["run"]
    word, findings = verdict(facts, command, selectors)
    body = join(
        tag("h1", job),
        note(f"Run {run['run']} began {timing(run)}. Reported {minute(facts.moment)} UTC."),
        findings,
        _totals(facts),
        sections(facts, command),
    )
    return document(f"{word}: {job}", body)


def document(title: str, body: Html) -> str:
    whole = tag("html", _head(title), tag("body", tag("main", body)), lang="en")
    return f"<!doctype html>\n{whole}\n"


def _head(title: str) -> Html:
    style = resources.files("crawler.report").joinpath("style.css").read_text("utf-8")
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'sha256-{digest}'; base-uri 'none'; form-action 'none'"
    metadata = Html(
        '<meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
    )
    return tag("head", metadata, tag("title", title), tag("style", Html(style)))


def _totals(facts: Overview) -> Html:
    status = facts.status
    totals = {
        f"items in run {facts.accepted.run}": status["items"],
        f"{unit_of(facts)}s done": status["done"],
        "failed": status["failed"],
        "skipped": status["skipped"],
        "pending": status["pending"] + status["processing"],
    }
    return tag("dl", *(tag("div", tag("dt", name), tag("dd", n)) for name, n in totals.items()))
