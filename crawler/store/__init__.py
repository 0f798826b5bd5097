"""All SQL. This is the front door: the rest of the package imports nothing else of the store.

Commands use a `Store`, and workers a `WorkerStore`. The other names are what those take and give,
and the connection that a table export shares.
"""

from crawler.store.db import dialects
from crawler.store.db.database import Database
from crawler.store.db.rows import JobRow
from crawler.store.db.transaction import Transaction
from crawler.store.frontier.intake import STRAY_STARTS
from crawler.store.frontier.responses import StoredExchange
from crawler.store.frontier.retry import Selection
from crawler.store.queries import trials
from crawler.store.queries.lost import Loss, Sample
from crawler.store.queries.outputs import Outputs
from crawler.store.queries.overview import Example, Fill, Overview
from crawler.store.queries.reports import Record
from crawler.store.queries.with_input import SAVED
from crawler.store.runs.beginning import Definition
from crawler.store.runs.changes import Change
from crawler.store.runs.notices import Mark
from crawler.store.runs.phases import RunRules, moment, rules_of
from crawler.store.runs.result import Result
from crawler.store.store import FOLDER, Store, locate, stores_in
from crawler.store.worker_store import WorkerStore

__all__ = [
    "FOLDER",
    "SAVED",
    "STRAY_STARTS",
    "Change",
    "Database",
    "Definition",
    "Example",
    "Fill",
    "JobRow",
    "Loss",
    "Mark",
    "Outputs",
    "Overview",
    "Record",
    "Result",
    "RunRules",
    "Sample",
    "Selection",
    "Store",
    "StoredExchange",
    "Transaction",
    "WorkerStore",
    "dialects",
    "locate",
    "moment",
    "rules_of",
    "stores_in",
    "trials",
]
