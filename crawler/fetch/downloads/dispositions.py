"""The file name in a Content-Disposition header, read as browsers read it (RFC 6266)."""

import re
from contextlib import suppress
from email.errors import HeaderParseError
from email.header import decode_header
from urllib.parse import unquote_to_bytes

from w3lib.encoding import resolve_encoding

# The standard library's parsers follow mail's rules, and raise on some headers that sites send.
_PARAMETER = re.compile(r'(?:^|;)\s*([^\s;=]+)\s*=\s*(?:"((?:\\.|[^"\\])*)"?|([^;]*))')
_ESCAPE = re.compile(r"\\(.)")
_EXTENDED = re.compile(r"([^']+)'[^']*'(.+)")
_WORD = re.compile(r"(?i)(=\?[^?\s]+\?[bq]\?[^?\s]*\?=)\s*|\S+\s*")


def file_name(header: str) -> str:
    """Empty if it has none that can be read. `filename*` outranks `filename`."""
    readers = {"filename*": _extended, "filename": _plain}
    parameters = _PARAMETER.findall(header)
    for wanted, read in readers.items():
        for key, quoted, bare in parameters:
            if key.lower() == wanted:
                with suppress(ValueError, HeaderParseError):
                    if name := read(_ESCAPE.sub(r"\1", quoted) or bare.strip(" \t")):
                        return name
    return ""


def _extended(value: str) -> str:
    """RFC 8187: `UTF-8'en'caf%C3%A9`."""
    match = _EXTENDED.fullmatch(value)
    return _decode(unquote_to_bytes(match[2].encode("latin-1")), match[1]) if match else ""


def _plain(value: str) -> str:
    """Each word is in RFC 2047's form, or has percent escapes, or is raw bytes."""
    words = _WORD.finditer(value)
    return "".join(_mail_word(word[1]) if word[1] else _word(word[0]) for word in words)


def _mail_word(word: str) -> str:
    return "".join(_decode(part, charset or "") for part, charset in decode_header(word))


def _word(word: str) -> str:
    return guess_text(unquote_to_bytes(word) if word.isascii() else word.encode("latin-1"))


def guess_text(raw: bytes) -> str:
    """For a name with no charset: UTF-8 if it can be, or else what browsers call Latin-1."""
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw.decode("cp1252", errors="replace")


def _decode(raw: bytes, charset: str) -> str:
    if not (encoding := resolve_encoding(charset)):
        raise ValueError(f"unknown charset {charset!r}")
    return raw.decode(encoding)
