"""The arguments that a job's class takes, read from its source."""

import ast
import inspect
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from crawler.spider.jobs import Job, Spider

REQUIRED = inspect.Parameter.empty


def declared(cls: type[Job]) -> dict[str, Any]:
    """Its own plain attributes and the parameters of `__init__`, each with its default."""
    found: dict[str, Any] = {}
    for base in reversed(_own_classes(cls)):
        for name in [*inspect.get_annotations(base), *vars(base)]:
            value = inspect.getattr_static(cls, name, REQUIRED)
            is_plain = value is REQUIRED or not (callable(value) or hasattr(value, "__get__"))
            if is_plain and not (name.startswith("_") or name.isupper() or hasattr(Spider, name)):
                found[name] = value
    for parameter in [*inspect.signature(cls.__init__).parameters.values()][1:]:
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            found[parameter.name] = parameter.default
    return found


def unread(cls: type[Job], names: Iterable[str]) -> list[str]:
    """Those that it surely never reads. In any doubt, none."""
    known = {*dir(cls), *dir(Spider), *declared(cls)}
    if not (suspects := [name for name in names if name not in known]):
        return []
    try:
        trees = [ast.parse(Path(inspect.getfile(c)).read_bytes()) for c in _own_classes(cls)]
    except (OSError, TypeError, SyntaxError):
        return []
    selves = {"self"}
    read = set()
    explained = set()
    nodes = [node for tree in trees for node in ast.walk(tree)]
    for node in nodes:
        match node:
            case ast.ClassDef(body=body):
                methods = (m for m in body if isinstance(m, ast.FunctionDef | ast.AsyncFunctionDef))
                selves |= {first.arg for method in methods for first in method.args.args[:1]}
            case ast.Attribute(value=ast.Name(id="response")):
                pass
            case (
                ast.Attribute(value=owner, attr=name)
                | ast.Call(
                    func=ast.Name(id="getattr" | "hasattr"),
                    args=[owner, ast.Constant(value=str(name)), *_],
                )
            ):
                read.add(name)
                explained.add(owner)
    # Code that is handed the job itself may read anything.
    escapes = any(isinstance(n, ast.Name) and n.id in selves and n not in explained for n in nodes)
    if escapes or read & {"__dict__", "__getattribute__"}:
        return []
    return [name for name in suspects if name not in read]


def _own_classes(cls: type[Job]) -> list[type]:
    return [base for base in cls.__mro__ if base.__module__ not in (Job.__module__, "builtins")]
