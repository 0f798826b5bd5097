"""What counts as a secret, and text without any."""

import re

HIDDEN = "***"
FILL_IN = "FILL_IN"  # stands for a secret in a suggested command

_SECRET = (
    r"pass(?:word|wd|phrase|code)?|pwd?|pin|secret|token|(?:api|app|access|client|private|licen[cs]e)[-_]?key"
    r"|auth(?:orization)?|credentials?|cookie|signature"
)
_SECRET_NAME = re.compile(
    rf"(?i)(?:^|[-_.]|db)(?:{_SECRET})\d*$|pass?w(?:or)?d|secret(?![a-z])|token$"
)
_USERINFO = re.compile(r"(?<=://)(?:([^\s/:@]*):)?[^\s/]*@")
_PARAMETER = re.compile(r"(?<=[?&;])([\w.-]{1,40})=[^\s&#'\"]+")


def is_secret(name: str) -> bool:
    """Whether an argument, header or query parameter of this name holds a credential."""
    return _SECRET_NAME.search(name) is not None


def without_secrets(headers: dict[str, str]) -> dict[str, str]:
    """The headers that may go on to another host."""
    return {name: v for name, v in headers.items() if not is_secret(name) and name != "Host"}


def redact(text: str) -> str:
    """Hide the passwords and tokens in any URLs."""
    text = _USERINFO.sub(lambda m: "***@" if m[1] is None else f"{m[1]}:***@", text)
    return _PARAMETER.sub(lambda m: f"{m[1]}=***" if is_secret(m[1]) else m[0], text)


def redact_address(url: str) -> str:
    """For the URL of a database or broker, whose password may hold an unescaped `/` or space."""
    return redact(re.sub(r"(?<=://)([^:/]*):.*@", r"\1:***@", url))
