"""A command that only writes outputs."""

import sys

from crawler.cli.invocation import Invocation
from crawler.cli.wording import Commands
from crawler.exports import STDOUT, Delivery, View
from crawler.store import Store
from crawler.text.printing import printable


def export(store: Store, invocation: Invocation, view: View, caveats: list[str]) -> None:
    """A mistake in one output is found before any is made."""
    targets = [*filter(None, invocation.output)] or [STDOUT]
    delivery = Delivery(targets, invocation.table, invocation.shared, view)
    delivery.check(store.name)
    delivered = delivery.write(store, Commands(invocation))
    has_failed = delivered.error and not delivered.written
    for line in delivered.lines() + ([] if has_failed else caveats):
        print(printable(line), file=sys.stderr)
    if delivered.error:
        raise delivered.error
