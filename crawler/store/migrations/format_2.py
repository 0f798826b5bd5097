"""From format 1 to format 2."""

from crawler.store.transaction import Transaction


def rewrite(tx: Transaction) -> None:
    """Change rows only: on MySQL, a change to a table would commit half of the work.

    Every row of format 1 means the same in format 2.
    """
