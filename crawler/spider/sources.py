"""The user's own files that a job's code is in, by which an edit is noticed."""

import ast
import contextlib
import inspect
import sys
from collections.abc import Iterator
from pathlib import Path

from crawler.errors import LIBRARIES
from crawler.records.work import number


def code_hash(cls: type) -> int | None:
    """Of the class's file and of all that it imports, but for installed packages."""
    try:
        first = Path(_file_of(cls))
        texts = {first: first.read_text(errors="replace")}
    except (OSError, TypeError):
        return None
    roots = [Path(root).absolute() for root in sys.path if not root.startswith(LIBRARIES)]
    for path in (paths := [first]):
        for imported in _imports(path, texts[path], roots):
            if imported not in texts:
                with contextlib.suppress(OSError):
                    texts[imported] = imported.read_text(errors="replace")
                    paths.append(imported)
    return number("".join(texts.values()))


def methods_hash(cls: type) -> int:
    """For a class that has no file, as in a notebook: of its methods and its plain attributes."""
    bases = [
        base for base in cls.__mro__ if not base.__module__.startswith(("crawler.", "builtins"))
    ]
    members = (pair for base in bases for pair in vars(base).items())
    return number(str([(name, _outline(one)) for name, one in members if name[:2] != "__"]))


def _outline(value: object) -> object:
    """What is the same in every process."""
    if inspect.isfunction(value):
        return _outline(value.__code__)
    if inspect.iscode(value):
        return value.co_code, value.co_names, _outline(value.co_consts)
    if isinstance(value, list | tuple):
        return [*map(_outline, value)]
    return value if isinstance(value, str | int | float) else None


def _file_of(cls: type) -> str:
    """A class whose module was only run, as by `runpy`, is known by its methods."""
    methods = [one for one in vars(cls).values() if inspect.isfunction(one)]
    return inspect.getfile(methods[0] if methods and cls.__module__ not in sys.modules else cls)


def _imports(path: Path, text: str, roots: list[Path]) -> Iterator[Path]:
    """The files that its imports may stand for. The source is read, since some run only later."""
    try:
        tree = ast.parse(text.removeprefix("\ufeff"))
    except (SyntaxError, ValueError):
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from _files(roots, alias.name.split("."))
        elif isinstance(node, ast.ImportFrom):
            folders = [*path.parents[node.level - 1 : node.level]] if node.level else roots
            package = node.module.split(".") if node.module else []
            for alias in node.names:
                yield from _files(folders, [*package, alias.name])


def _files(folders: list[Path], names: list[str]) -> Iterator[Path]:
    for folder in folders if names[0] != "crawler" else ():
        for length in range(1, len(names) + 1):
            stem = folder.joinpath(*names[:length])
            yield from (stem / "__init__.py", stem.parent / f"{stem.name}.py")
