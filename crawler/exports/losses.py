"""Keeping a job in a new database from emptying a table, a folder or a file that another filled.

A run that loses too many items is held, but only by comparison with the runs before it. So a target
may shrink by more than `max_drop` only if this database has had about as many items as it holds.
"""

from crawler.store import Outputs

_REMEDIES = (
    "so it is left as it is. If another database filled it, bring back that .crawl/ folder or "
    "give its --db. If the site turned this run away, crawl again with --refresh. "
    "To write it anyway, run the job with -s max_drop=1 and the same -o"
)


def check(outputs: Outputs, job: str, are_items: bool, before: int, after: int) -> str | None:
    """Why `after` rows must not replace `before`, if they must not. The caller says what has them.

    Rows that are not items cannot be compared with a count of items: any earlier item will do.
    """
    least = before * (1 - outputs.max_drop())
    if after >= least or outputs.earlier_peak() >= (least if are_items else 1):
        return None
    return (
        f"would go from {before:,} records to {after:,}, and the database of '{job}' has no "
        f"earlier run with so many, {_REMEDIES}"
    )


def check_emptying(outputs: Outputs, job: str) -> str | None:
    """The same for a file, whose records are not counted, when none would replace them."""
    if outputs.max_drop() == 1 or outputs.has_had_items() or outputs.are_faults():
        return None
    return f"would be emptied, and the database of '{job}' has never had an item, {_REMEDIES}"
