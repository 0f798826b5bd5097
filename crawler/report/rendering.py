"""Filling the templates. Whatever they print is text: escaped, clipped and without secrets."""

import base64
import hashlib
import time
from functools import cache
from importlib import resources

import jinja2
from markupsafe import Markup

from crawler.launch.survey import Health
from crawler.records.finding import Finding, Gravity, needs_user, verdict_of
from crawler.report import figures
from crawler.store import Overview
from crawler.text.printing import presentable
from crawler.text.units import count, duration, minute

_LONGEST = 400


def report(facts: Overview, findings: list[Finding]) -> str:
    template = _templates().get_template("report.html")
    return template.render(facts._asdict(), findings=findings)


def index(jobs: list[Health]) -> str:
    return (
        _templates()
        .get_template("index.html")
        .render(
            troubled=[one for one in jobs if needs_user(one.findings)],
            rest=[one for one in jobs if not needs_user(one.findings)],
            now=time.time(),
        )
    )


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("crawler.report"),
        autoescape=True,
        finalize=_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    style = resources.files("crawler.report").joinpath("templates/style.css").read_text("utf-8")
    style_hash = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    templates.globals.update(
        style=Markup(style), style_hash=style_hash, figures=figures, Gravity=Gravity
    )
    templates.filters.update(counted=count, duration=duration, minute=minute, verdict=verdict_of)
    return templates


def _text(value: object) -> str:
    if isinstance(value, Markup):
        return value
    if value is None:
        return ""
    text = f"{value:,}" if isinstance(value, int) else presentable(str(value))
    return text if len(text) <= _LONGEST else f"{text[:_LONGEST]}…"
