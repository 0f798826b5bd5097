"""`crawl new`."""

import re
from collections.abc import Container, Iterator, Sequence
from pathlib import Path

from crawler.draft import Draft
from crawler.errors import UsageError
from crawler.spider.loader import FOLDER
from crawler.spider.request import Request
from crawler.text.units import count

_ITEMS_SHOWN = 3
_LONGEST_VALUE = 70


def path_for(name: str, commands: Container[str]) -> Path:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,60}", name) or name in commands or name == "help":
        raise UsageError(
            f"{name!r} cannot name a spider: use letters, digits, - and _, and no command's name"
        )
    path = FOLDER / f"{name.replace('-', '_')}.py"
    if path.exists():
        raise UsageError(f"cannot write {path}: File exists. Delete it, or choose another name")
    return path


def checked_url(url: str, what: str) -> str:
    if (request := Request(url)).flaw:
        raise UsageError(f"{what} is {request.flaw}; begin it with https:// or http://")
    return request.url


def examples(pairs: Sequence[tuple[str, str]]) -> dict[str, str]:
    for name, example in pairs:
        if name == "url" or not example.strip():
            why = "every item has its page's" if name == "url" else "give its value on one record"
            raise UsageError(f"--field {name}={example}: {why}")
    return {name: " ".join(example.split()) for name, example in pairs}


def save(path: Path, source: str) -> None:
    try:
        FOLDER.mkdir(exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(source)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


def preview(draft: Draft) -> Iterator[str]:
    yield from draft.remarks
    if not draft.items:
        return
    width = max(map(len, draft.items[0]))
    for item in draft.items[:_ITEMS_SHOWN]:
        yield ""
        for name, value in item.items():
            text = " ".join(str(value).split())
            is_long = len(text) > _LONGEST_VALUE and name != "url"
            yield f"  {name:{width}}  {text[:_LONGEST_VALUE] + '...' if is_long else text}"
    yield ""
    for field in draft.fields:
        found = f"found on {field.found} of {count(len(field.values), 'page')}"
        yield f"  {field.name:{width}}  {f'left empty: {field.doubt}' if field.doubt else found}"
    yield ""
