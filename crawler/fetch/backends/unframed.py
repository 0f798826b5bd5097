"""Bodies that have no stated length, and whose connection ends with no TLS goodbye.

That is how a cut looks (RFC 9112, 8 and 9.8), but also how many small servers end every response.
Such a body counts as whole if it ends as its format must, or if another request has ended at the
same byte.
"""

import json
import re

from crawler.fetch import bodies
from crawler.fetch.backends.base import Doubt
from crawler.fetch.backends.transfer import Transfer
from crawler.memory.cache import Recent
from crawler.records.page import Page

_HAS_AN_END = re.compile(rb'(?is)\s*(?:[\[{]\s*)++"|.{0,1000}<html[\s>]')


def is_framed(head: Page) -> bool:
    return bool(head.header("content-length") or head.header("transfer-encoding"))


class UnframedBodies:
    def __init__(self) -> None:
        self._endings: Recent[tuple[str, int], bool] = Recent(1000)

    def check(self, transfer: Transfer) -> None:
        ending = transfer.request.url, transfer.size
        if _may_be_cut(transfer) and not self._endings.get(ending):
            self._endings.put(ending, True)
            raise Doubt


def _may_be_cut(transfer: Transfer) -> bool:
    head = transfer.head
    if not (head and transfer.is_wanted and 200 <= head.status < 300) or head.status in (204, 205):
        return False  # its status says all that is needed
    if transfer.sink:
        return head.status != 206  # a range says how long it is
    if bodies.Decoder(head).layers:
        return False  # decoding finds a compressed body that is cut
    body = transfer.body()
    if transfer.request.method != "GET" and not _HAS_AN_END.match(body):
        return False  # the server may have acted, so a mere doubt is no reason to ask again
    return not _is_closed(body)


def _is_closed(body: bytes) -> bool:
    if b"</html>" in body[-1000:].lower():
        return True
    try:
        return isinstance(json.loads(body), dict | list)
    except (ValueError, RecursionError):
        return False
