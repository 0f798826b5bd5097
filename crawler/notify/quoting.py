"""Text from the web, made unable to act in a chat or a mail.

Apprise escapes text for services that take HTML, and its later releases do for Markdown. But
Discord reads Markdown and `@everyone` in what Apprise sends as plain text, and a webhook's reader
is unknown. No escape suits them all, so each active character gives way to its full-width twin.
"""

import re

from crawler.text.printing import presentable

# An underscore within a word, and a lone tilde or bar, mean nothing, and are common in URLs.
_ACTIVE = re.compile(r"[<>@`*\\]|(?<=\])\(|(?<![^\W_])_|_(?![^\W_])|~(?=~)|\|(?=\|)")
_FULL_WIDTH = ord("＠") - ord("@")


def inert(text: str, most: int) -> str:
    """On one line, so that it cannot pass for a line of ours. A long text loses its middle."""
    line = presentable(" ".join(text.split()))
    if len(line) > most:
        line = f"{line[: most // 2]}…{line[-(most // 2) :]}"
    return _ACTIVE.sub(lambda match: chr(ord(match[0]) + _FULL_WIDTH), line)
