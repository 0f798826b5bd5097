"""What counts as a secret, and text without any.

A header is taken for one unless it is known to be harmless. Elsewhere the name must decide.
"""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache

HIDDEN = "***"
FILL_IN = "FILL_IN"  # stands for a secret in a suggested command

Mask = Callable[[str, str], str]  # from a secret's name and value to what stands in its place

_HARMLESS_HEADER = re.compile(
    r"(?i)accept(-(charset|encoding|language))?|user-agent|referer|origin|from|cache-control|pragma"
    r"|content-(type|language|encoding)|range|if-(range|none-match|modified-since)|dnt|priority"
    r"|upgrade-insecure-requests|x-requested-with|sec-gpc|sec-(fetch|ch)-[a-z-]+"
)

# These three read a name as lower-case words joined by `_`.
_SECRET = re.compile(
    r"(?:^|_|db)(?:pass(?:phrase|code)?|pwd?|auth(?:orization)?|cred(?:ential)?s?|cookies?|jwt"
    r"|bearer|sig|signature|hmac|otp|session_?id|(?:php|j)?sess(?:ion)?id)$"
    r"|(?:api|app|access|auth|client|private|licen[cs]e|subscription|signing|ssh)_?keys?(?:_id)?$"
    r"|pass?w(?:or)?d|secret(?:s|key)?(?![a-z])|token$"
)
_AMBIGUOUS = re.compile(r"(?:^|_)(?:key|pin)$")
_ORDINARY = re.compile(
    r"(?:^|_)(?:page|paging|pagination|next|prev|continuation|cursor|resumption|sync)_?token$"
    r"|(?:^|_)(?:sort|order|group|primary|foreign|partition|row|item|cache|search|start)_key$"
    r"|^(?:use|keep|no|with|has|is|max|min)_(?:cookies?|auth)$"
)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")

_USERINFO = re.compile(r"(?<=://)(?:([^\s/:@]*):)?[^\s/]*@")
_PARAMETER = re.compile(r"(?<=[?&;])([\w.-]{1,40})=")
_PARAMETER_VALUE = re.compile(r"[^\s&#'\"]+")
_KEYWORD = re.compile(r"(?:^|(?<=[\s;]))([\w.-]{1,40}) ?= ?")
_KEYWORD_VALUE = re.compile(r"'(?:\\.|[^'\\])*'|\{[^}]*\}|[^\s;]+")
_MEMBER = re.compile(r'"([\w.-]{1,40})"\s*:\s*"')
_MEMBER_VALUE = re.compile(r'(?:\\.|[^"\\])+')


@lru_cache(maxsize=1024)
def is_harmless(header: str) -> bool:
    return _HARMLESS_HEADER.fullmatch(header) is not None


def harmless(headers: Mapping[str, str]) -> dict[str, str]:
    """The headers that may leave their site."""
    return {name: value for name, value in headers.items() if is_harmless(name)}


def _words(name: str) -> str:
    return "_".join(_WORD.findall(name)).lower()


@lru_cache(maxsize=1024)
def is_secret(name: str) -> bool:
    """Whether an argument, header or query parameter of this name may hold a credential."""
    words = _words(name)
    return bool(_SECRET.search(words) or _AMBIGUOUS.search(words)) and not _ORDINARY.search(words)


def is_ambiguous(name: str) -> bool:
    """Whether a secret's name has an everyday sense too: a `pin` may be a postal code."""
    return not _SECRET.search(_words(name))


def has_credentials(headers: Mapping[str, str]) -> bool:
    return any(map(is_secret, headers))


def hide(_name: str, _value: str) -> str:
    return HIDDEN


def redact(text: str, mask: Mask = hide) -> str:
    """Hide the passwords and tokens in any URLs."""
    text = _USERINFO.sub(lambda m: "***@" if m[1] is None else f"{m[1]}:***@", text)
    return _mask_pairs(text, _PARAMETER, _PARAMETER_VALUE, mask)


def redact_value(text: str, mask: Mask = hide) -> str:
    """For an argument, which may also be a connection string or JSON."""
    text = _mask_pairs(redact(text, mask), _KEYWORD, _KEYWORD_VALUE, mask)
    return _mask_pairs(text, _MEMBER, _MEMBER_VALUE, mask)


def redact_address(url: str) -> str:
    """For the URL of a database or broker, whose password may hold an unescaped `/` or space."""
    return redact(re.sub(r"(?<=://)([^:/]*):.*@", r"\1:***@", url))


def _mask_pairs(text: str, names: re.Pattern[str], values: re.Pattern[str], mask: Mask) -> str:
    """An ordinary value is searched too, since it may be a URL with parameters of its own."""
    parts: list[str] = []
    done = 0
    for name in names.finditer(text):
        if name.start() >= done and is_secret(name[1]) and (v := values.match(text, name.end())):
            parts += text[done : v.start()], mask(name[1], v[0])
            done = v.end()
    return "".join(parts) + text[done:]
