"""Fields as YAML that versions 1.1 and 1.2 both read back exactly. Plain JSON is not quite that."""

import json
import re
from typing import Any

_BARE_KEY = re.compile(r"(?!(?:y|n|yes|no|on|off|true|false|null)$)[a-z_][a-z0-9_]*")
_UNPRINTABLE = re.compile(r"[\x7f-\x9f\u2028\u2029\ud800-\udfff\ufeff\ufffe\uffff]")
_MAX_KEY = 1000  # YAML wants a `?` before one of over 1,024 characters


def dump(fields: dict[str, Any]) -> str:
    lines = [_pair(name, value, "\n") for name, value in fields.items()]
    return "\n".join(["---", *lines, "---", ""])


def _pair(name: str, value: Any, gap: str) -> str:
    key = name if _BARE_KEY.fullmatch(name) else _value(name)
    return f"{key if len(key) <= _MAX_KEY else f'? {key}{gap}'}: {_value(value)}"


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(_pair(name, part, " ") for name, part in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_value, value)) + "]"
    text = json.dumps(value, ensure_ascii=False)
    if isinstance(value, float) and "." not in text:
        return text.replace("e", ".0e")  # YAML 1.1 takes 1e+20 for text
    return _UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
