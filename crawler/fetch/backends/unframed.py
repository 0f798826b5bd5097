"""Bodies that have no stated length, and whose TLS connection ends with no goodbye.

That is how a cut looks (RFC 9112, 9.8), but also how many small servers end every response. Such a
body counts as whole if it ends as its format must, or if another request has ended at the same
byte.
"""

import json

from crawler.fetch import bodies
from crawler.fetch.backends.base import Fault, NetworkError
from crawler.fetch.backends.transfer import Transfer
from crawler.memory.cache import Recent


class UnframedBodies:
    def __init__(self) -> None:
        self._endings: Recent[tuple[str, int], bool] = Recent(1000)

    def check(self, transfer: Transfer) -> None:
        ending = transfer.request.url, transfer.size
        if not (_is_closed(transfer) or self._endings.get(ending)):
            self._endings.put(ending, True)
            reason = "the body has no stated length, and the connection broke off"
            raise NetworkError(Fault.BROKEN, reason)


def _is_closed(transfer: Transfer) -> bool:
    head = transfer.head
    if not head or not transfer.is_wanted or not 200 <= head.status < 300:
        return True  # its status says all that is needed
    if transfer.sink:
        return False
    body = transfer.body()
    if bodies.Decoder(head).layers or b"</html>" in body[-1000:].lower():
        return True  # decoding finds a compressed body that is cut
    try:
        return isinstance(json.loads(body), dict | list)
    except (ValueError, RecursionError):
        return False
