"""A readable file name for a URL, which is safe on any file system and depends on nothing else.

A part that could not be kept as it is, or could be taken for another, ends in `~` and a hash.
"""

import hashlib
import re
import unicodedata
from urllib.parse import unquote

_MAX_PART = 100  # bytes, as is the next
_MAX_FOLDERS = 400
_DEVICE = re.compile(r"(?i)(con|prn|aux|nul|(com|lpt)[\d¹²³])(\.|$)")
_URL = re.compile(r"(?s)(?:https?://(?:[^/?#]*@)?)?([^?#]*)(.*)")


def stem_of(url: str) -> str:
    """`https://host/a/b` gives `host/a/b`, and `https://host/a/` gives `host/a/index`."""
    parts: tuple[str, str] = _URL.findall(url)[0]
    (host, _, path) = parts[0].partition("/")
    query = parts[1]
    *folders, name = [host.replace(":", "_"), *path.split("/")]
    # Only files end in `.md`, so no folder can take the name of one.
    folder = "/".join(_part(one, unquote(one).endswith(".md")) for one in folders)
    if len(folder.encode()) > _MAX_FOLDERS:
        return f"{folder.partition('/')[0]}/{_marked(name, url)}"
    if query or name == "index":
        return f"{folder}/{_marked((name or 'index') + query, name + query)}"
    return f"{folder}/{_part(name or 'index')}"


def flat_stem_of(url: str) -> str:
    """For a URL whose folder cannot be used."""
    return _marked(url.partition("?")[0].rstrip("/").rpartition("/")[2], url)


def _part(written: str, is_taken: bool = False) -> str:
    name = _readable(written)
    is_plain = name == unquote(written) == unicodedata.normalize("NFKC", name.casefold())
    return name if is_plain and not is_taken else _marked(written, written)


def _marked(written: str, identity: str) -> str:
    mark = hashlib.blake2b(identity.encode(errors="surrogatepass"), digest_size=4)
    return f"{_readable(written)}~{mark.hexdigest()}"


def _readable(written: str) -> str:
    text = unicodedata.normalize("NFC", unquote(written)[:_MAX_PART])
    text = "".join(c if c in "-." or unicodedata.category(c)[0] in "LMN" else "_" for c in text)
    text = text.encode()[:_MAX_PART].decode(errors="ignore").lstrip(".-").rstrip(".")
    return f"_{text}" if not text or _DEVICE.match(text) else text
