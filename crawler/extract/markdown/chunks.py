"""Cutting Markdown into chunks, so that an edit disturbs as few of them as it can.

A chunk's id comes from its own words, and so no edit elsewhere changes it. Within a long section
the cuts are chosen by a hash of the words that follow them. If each chunk were filled in turn, one
more sentence would move every later cut.
"""

import re
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from crawler import urls
from crawler.extract.markdown.headings import MARK
from crawler.extract.markdown.headings import Heading as Heading
from crawler.records.work import digest

_HEADING = re.compile(r"(#{1,6}) +(.*)")
_FENCE = re.compile(r"(?:[ >]|[-*+] |\d+\. )*+(`{3,}+(?=[^`]*$)|~{3,})")
_ITEM = re.compile(r" *(?:[-*+]|\d+\.) ")
_LINK_TARGET = re.compile(r"\]\([^\s()]*\)|<?https?://[^\s>]*>?")
_PORT = re.compile(r":\d+$")
_OPENING = 24  # characters of a block that decide whether a cut goes before it


class _Seam(IntEnum):
    """Where a block begins. The lowest is cut first."""

    BETWEEN_BLOCKS = 0
    IN_LIST = 1
    UNDER_HEADING = 2


class _Cut(NamedTuple):
    at: int
    seam: _Seam
    luck: int


class _Section(NamedTuple):
    path: list[Heading]  # from the page's title down
    text: str
    cuts: list[_Cut]


def cut(
    markdown: str, marked: Sequence[Heading], size: int, *, url: str, page: str
) -> Iterator[dict[str, Any]]:
    """`page` is the same for copies of one page, and so are their ids."""
    repeats: Counter[str] = Counter()
    origin = urls.origin(url)
    # The cuts are chosen with its port blanked out, at the greatest width that one can have.
    blanked = _PORT.sub(":00000", origin)
    markdown = re.sub(rf"{re.escape(origin)}(?!\d)", blanked, markdown)
    for section in _sections(markdown, marked):
        anchor = next((one.anchor for one in reversed(section.path) if one.anchor), None)
        for piece in _pieces(section, size):
            text = piece.replace(blanked, origin)
            words = _LINK_TARGET.sub("", text)
            repeats[words] += 1
            yield {
                "id": digest(f"{page} {repeats[words]} {words}").hex(),
                "url": f"{url}#{anchor}" if anchor and "#" not in url else url,
                "headings": [one.text.replace(blanked, origin) for one in section.path],
                "text": text,
            }


def _sections(markdown: str, marked: Sequence[Heading]) -> Iterator[_Section]:
    by_level: dict[int, Heading] = {}
    lines: list[tuple[str, bool]] = []
    for line, is_code in _lines(markdown):
        if not is_code and (found := _HEADING.match(line)):
            yield _section([*by_level.values()], lines)
            level = len(found[1])
            by_level = {depth: one for depth, one in by_level.items() if depth < level}
            by_level[level] = _heading(found[2], marked)
            lines = []
        lines.append((MARK.sub("", line), is_code))
    yield _section([*by_level.values()], lines)


def _heading(written: str, marked: Sequence[Heading]) -> Heading:
    """One in a Markdown file has no mark."""
    mark = MARK.match(written)
    is_known = mark is not None and int(mark[1]) < len(marked)
    return marked[int(mark[1])] if mark and is_known else Heading(written.strip(), None)


def _lines(markdown: str) -> Iterator[tuple[str, bool]]:
    """Each with whether a code block is open when it begins."""
    fence = ""
    for line in markdown.split("\n"):
        yield line, bool(fence)
        if not fence:
            fence = found[1] if (found := _FENCE.match(line)) else ""
        elif (bare := line.strip(" >\r")).startswith(fence) and not bare.strip(fence[0]):
            fence = ""


def _section(path: list[Heading], lines: list[tuple[str, bool]]) -> _Section:
    cuts: list[_Cut] = []
    at = 0
    after_gap = False
    for line, is_code in lines:
        is_blank = not line.strip()
        is_item = _ITEM.match(line)
        if at and not (is_code or is_blank) and (after_gap or is_item):
            seam = _Seam.BETWEEN_BLOCKS if after_gap and line[0] != " " else _Seam.IN_LIST
            if path and not cuts:
                seam = _Seam.UNDER_HEADING
            cuts.append(_Cut(at, seam, zlib.crc32(ascii(line[:_OPENING]).encode())))
        at += len(line) + 1
        after_gap = is_blank
    return _Section(path, "\n".join(line for line, _ in lines), cuts)


def _pieces(section: _Section, size: int) -> Iterator[str]:
    spans = [(0, len(section.text), section.cuts)]
    while spans:
        start, end, cuts = spans.pop()
        text = section.text[start:end].rstrip().lstrip("\n")
        if len(text) > size and cuts:
            best = _best(cuts, start, end, size)
            spans.append((cuts[best].at, end, cuts[best + 1 :]))
            spans.append((start, cuts[best].at, cuts[:best]))
        elif text:
            yield text


def _best(cuts: list[_Cut], start: int, end: int, size: int) -> int:
    def rank(place: int) -> tuple[int, ...]:
        at, seam, luck = cuts[place]
        shorter = min(at - start, end - at)
        return seam, shorter < size / 4, luck, -shorter

    return min(range(len(cuts)), key=rank)
