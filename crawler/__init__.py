"""A web crawler and batch engine that can be killed at any instant and resumed."""

from crawler.api import arun, arun_tasks, export, items, run, run_tasks
from crawler.errors import Blocked, CrawlerError, Fail, Gone, Retry, Stop, Unreadable, UsageError
from crawler.extract.elements import Element
from crawler.extract.prices import price
from crawler.records.summary import Summary
from crawler.spider.jobs import Batch, Run, Spider
from crawler.spider.request import Download, Request, Task
from crawler.spider.response import Failure, Response
from crawler.testing import parse_html
from crawler.urls.patterns import Patterns

__all__ = [
    "Batch",
    "Blocked",
    "CrawlerError",
    "Download",
    "Element",
    "Fail",
    "Failure",
    "Gone",
    "Patterns",
    "Request",
    "Response",
    "Retry",
    "Run",
    "Spider",
    "Stop",
    "Summary",
    "Task",
    "Unreadable",
    "UsageError",
    "arun",
    "arun_tasks",
    "export",
    "items",
    "parse_html",
    "price",
    "run",
    "run_tasks",
]
