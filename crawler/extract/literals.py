"""JSON and JavaScript literals in a script, read without running it."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

_STRING = r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|`(?:[^`\\]|\\.)*+`"""
_TOKEN = re.compile(
    rf"(?s)(?:\s|//[^\n]*|/\*.*?\*/|<!--|-->)*+"
    rf"({_STRING}|[-+]?\.?\d(?:[eE][-+]|[\w.])*|JSON\.parse\b|void 0|![01]|[\w$]+|.|\Z)"
)
_ESCAPE = re.compile(r"(?s)\\(?:u\{([\da-fA-F]{1,6})\}|u([\da-fA-F]{4})|x([\da-fA-F]{2})|(\r\n|.))")
_ESCAPED = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f", "v": "\v", "0": "\0"}
_ESCAPED |= {"\n": "", "\r\n": ""}  # the line goes on
_WORDS = {"true": True, "!0": True, "false": False, "!1": False}
_WORDS_FOR_NONE = ("null", "undefined", "void 0", "NaN", "Infinity")
_OPERATOR = re.compile(r"[-+*/%?.(\[]")
_decode = json.JSONDecoder(strict=False, parse_constant=lambda _: None).raw_decode


class _NoLiteral(ValueError):
    pass


def first(script: str) -> Any:
    """The literal that it is, or else the first that it assigns."""
    starts = (found.end() for found in re.finditer(r"\A|=\s*(?=[\[{]|JSON\.parse)", script))
    return next((value for value in _literals(script, starts) if value is not None), None)


def assigned(script: str, name: str) -> Iterator[Any]:
    """As in `name = ...`, `window["name"] = ...` or `name: ...`."""
    name = re.escape(name.removeprefix("window."))
    pattern = rf"""(?<![\w$-]){name}(?:["']\]?)?\s*(?:=(?![=>])|:)\s*(?:[\w$.]+\s*\|\|)?"""
    found = [one for one in re.finditer(pattern, script) if not _is_commented(script, one.start())]
    # A variable of that name comes before another object's property.
    variables = [
        one for one in found if ":" not in one[0] and not _is_property(script, one.start())
    ]
    for matches in variables, found:
        yield from _literals(script, (one.end() for one in matches))


def _is_commented(script: str, at: int) -> bool:
    return re.search(r"(?m)^\s*//[^\n]*\Z", script[max(0, at - 200) : at]) is not None


def _is_property(script: str, at: int) -> bool:
    return script.endswith(".", 0, at) and not script.endswith(("window.", "self."), 0, at)


def _literals(script: str, starts: Iterator[int]) -> Iterator[Any]:
    read = 0
    for start in starts:
        if start < read:  # it is within the last one, whether or not that was whole
            continue
        reader = _Reader(script, start)
        with suppress(ValueError, RecursionError):
            yield reader.whole()
        read = reader.at


class _Reader:
    def __init__(self, script: str, at: int) -> None:
        self._script = script
        self.at = at

    def whole(self) -> Any:
        """JSON is far quicker to read, and is what most scripts hold."""
        if self._peek() in ("{", "["):
            with suppress(ValueError):
                value, self.at = _decode(self._script, self._token().start(1))
                return value
        value = self._value()
        if not isinstance(value, dict | list) and _OPERATOR.fullmatch(self._peek()):
            raise _NoLiteral
        return value

    def _token(self) -> re.Match[str]:
        found = _TOKEN.match(self._script, self.at)
        assert found
        return found

    def _peek(self) -> str:
        return self._token()[1]

    def _take(self) -> str:
        found = self._token()
        self.at = found.end()
        return found[1]

    def _value(self) -> Any:
        match token := self._take():
            case "{":
                return dict(self._pair() for _ in self._members("}"))
            case "[":
                return [self._member() for _ in self._members("]")]
            case "JSON.parse" if self._take() == "(" and isinstance(text := self._value(), str):
                self._take()
                return _decode(text.lstrip())[0]
        return _scalar(token)

    def _members(self, end: str) -> Iterator[None]:
        while (token := self._peek()) != end:
            if token in ("", "]", "}", ")"):
                raise _NoLiteral
            if token == ",":
                self._take()
            else:
                yield
        self._take()

    def _pair(self) -> tuple[str, Any]:
        token = self._take()
        name = _scalar(token) if token[0] in "\"'`" else token
        if self._peek() == ":":
            self._take()
        return name, self._member()

    def _member(self) -> Any:
        """What only running it could tell, such as a variable or a call, is None."""
        start = self.at
        if self._peek() in ("{", "["):
            value = self._value()
        else:
            try:
                value = self._value()
            except _NoLiteral:
                value = None
                self.at = start
        return None if self._skip_expression() else value

    def _skip_expression(self) -> bool:
        """Returns whether there was any."""
        start = self.at
        depth = 0
        while (token := self._peek()) and (depth or token not in (",", "]", "}", ")")):
            depth += (token in ("[", "{", "(")) - (token in ("]", "}", ")"))
            self._take()
        return self.at != start


def _scalar(token: str) -> Any:
    if len(token) > 1 and token[0] in "\"'`" and not (token[0] == "`" and "${" in token):
        text = _ESCAPE.sub(_unescaped, token[1:-1])
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # joins pairs
    if token in _WORDS or token in _WORDS_FOR_NONE:
        return _WORDS.get(token)
    with suppress(ValueError):
        return int(token, 0)
    if re.fullmatch(r"[-+]?[\d.]+(?:[eE][-+]?\d{1,2})?", token):
        with suppress(ValueError):
            return float(token)
    raise _NoLiteral


def _unescaped(escape: re.Match[str]) -> str:
    if code := escape[1] or escape[2] or escape[3]:
        return chr(int(code, 16))
    return _ESCAPED.get(escape[4], escape[4])
