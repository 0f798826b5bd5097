"""Where a browser's encoders, and its names for them, differ from Python's."""

# The web's names for codecs, where no rule gives them.
_NAMES = {
    "gb18030": "gb18030",
    "cp866": "IBM866",
    "cp932": "Shift_JIS",
    "cp949": "EUC-KR",
    "big5hkscs": "Big5",
    "iso2022_jp": "ISO-2022-JP",
    "mac-roman": "macintosh",
    "mac-cyrillic": "x-mac-cyrillic",
}
_EXTRA = {
    "gbk": {"€": b"\x80"},
    "big5hkscs": {"€": b"\xa3\xe1"},
    "cp932": {"¥": b"\\", "\N{OVERLINE}": b"~"},
    "euc_jp": {"\N{FULLWIDTH TILDE}": b"\xa1\xc1"},
}
# Lead bytes of the extensions that a browser reads but never writes.
_READ_ONLY = {"euc_jp": range(0x8F, 0x90), "big5hkscs": range(0x81, 0xA1)}


def name(codec: str) -> str:
    if codec in _NAMES:
        return _NAMES[codec]
    if codec.startswith("cp"):
        return f"windows-{codec[2:]}"
    return codec.upper().replace("_", "-").replace("ISO8859", "ISO-8859")


def encode(text: str, codec: str) -> bytes:
    """A character that the encoding lacks is written as `&#233;`."""
    if codec not in _EXTRA:
        return text.encode(codec, "xmlcharrefreplace")
    return b"".join(_character(character, codec) for character in text)


def _character(character: str, codec: str) -> bytes:
    encoded = _EXTRA[codec].get(character) or character.encode(codec, "xmlcharrefreplace")
    return b"&#%d;" % ord(character) if encoded[0] in _READ_ONLY.get(codec, ()) else encoded
