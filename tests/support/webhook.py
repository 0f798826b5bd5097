"""A webhook on loopback, for `notify`."""

import json
from importlib.util import find_spec

from conftest import need

TOKEN = "s3cret-t0ken"


class Webhook:
    """`answer` is what `Website` takes for a page."""

    def __init__(self, site):
        need(find_spec("apprise"), "the notify extra")
        self.site, self.answer = site, "ok"
        self.url = f"json://127.0.0.1:{site.port}/{TOKEN}"
        site.default = lambda hit: self.answer

    def take(self):
        """The messages that have come since the last call."""
        hits, self.site.log = self.site.log, []
        return [json.loads(hit.body) for hit in hits]

    def titles(self):
        return [message["title"] for message in self.take()]
