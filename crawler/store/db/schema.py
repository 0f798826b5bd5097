"""The tables. Times are seconds since the epoch on the database's clock.

A change to them, or to what their values mean, needs a new `FORMAT` and a file in `migrations`.
A column added to a table must be nullable or have a server default.
"""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles

FORMAT = 3
NAME_LENGTH = 190

metadata = sa.MetaData()

Id = sa.BigInteger().with_variant(sa.Integer, "sqlite")
Name = sa.String(NAME_LENGTH)
Text = sa.Text
Time = sa.Double
Digest = sa.LargeBinary(16)


# MySQL's TEXT and BLOB stop at 64 KiB, and cannot be unique.
@compiles(sa.Text, "mysql", "mariadb")
def _long_text(*_: Any, **__: Any) -> str:
    return "LONGTEXT"


@compiles(sa.LargeBinary, "mysql", "mariadb")
def _binary(column: sa.LargeBinary, *_: Any, **__: Any) -> str:
    return f"BINARY({column.length})" if column.length else "LONGBLOB"


def _table(name: str, *parts: Any) -> sa.Table:
    return sa.Table(f"crawler_{name}", metadata, *parts)


def _key(name: str, kind: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, primary_key=True, autoincrement=False)


def _serial() -> sa.Column[Any]:
    return sa.Column("id", Id, primary_key=True)


def _required(name: str, kind: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False)


def _zero(name: str, kind: Any = sa.BigInteger) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False, server_default=sa.text("0"))


version = _table("format", _key("version", sa.Integer))

jobs = _table(
    "jobs",
    _serial(),
    sa.Column("name", Name, nullable=False, unique=True),
    _required("spider", Text),
    _required("arguments", Text),  # JSON, with secrets hidden
    sa.Column("overrides", Text),  # JSON: the settings given by `-s`, with secrets hidden
    _required("stages", Text),  # JSON
    sa.Column("input", Text),  # the path of the latest input file
    sa.Column("code", sa.BigInteger),  # a hash of the source that began the walk
    sa.Column("rules", Text),  # JSON: what the latest command asked of its runs
    _zero("seeded"),  # `start()` has run to its end in this walk
    _zero("run"),  # the latest
    _zero("accepted"),  # the latest accepted run; 0 before the first
    _zero("walk"),  # the latest
    _zero("visit"),  # the walk that began the first crawl, or the latest refresh
    _zero("accepted_visit"),
    _zero("visits"),  # how many have been accepted
    _zero("planned"),  # the visit whose pages have been chosen for its budget
    _zero("period"),  # changes whenever `spent` begins again at 0
    _zero("spent"),  # pages that have been charged to the budget
    _zero("reparsing"),  # the walk will also replay the pages that no link leads it to
    _zero("commands"),
    _zero("peak"),  # the most items in any run that has been forgotten
    sa.Column("scope", Text),  # JSON: the settings by which its queue was last trimmed
    sa.Column("skips", Text),  # JSON: the patterns of `crawl skip`
    _zero("logins"),  # of all sessions, since the job last had no worker
)

# The job's row is their lock.
logins = _table(
    "logins",
    _key("job", sa.Integer),
    _key("digest", Digest),
    _required("session", Text),  # empty for the default one
    _zero("number"),  # of its latest login, among the job's
    sa.Column("worker", sa.BigInteger),  # who is signing in now
    sa.Index("crawler_logins_number", "job", "number"),
)

runs = _table(
    "runs",
    _key("job", sa.Integer),
    _key("run", sa.Integer),
    sa.Column("kind", sa.String(16)),
    _required("phase", sa.String(16)),
    _zero("hidden", sa.SmallInteger),  # readers get the accepted run in its place
    _required("started", Time),
    sa.Column("ended", Time),  # when its walk last ran dry
    sa.Column("overrides", Text),  # JSON: the limits that `-s` gave for this run alone
    *(sa.Column(name, sa.BigInteger) for name in ("total", "new", "changed", "gone", "stale")),
    sa.Column("stale_since", Time),
    sa.Column("max_stale", sa.Double),
    # These are null unless it replayed pages in place of requesting them.
    *(sa.Column(name, sa.BigInteger) for name in ("requested", "replayed")),
    sa.Column("oldest", Time),  # of the answers behind its items
    sa.Column("current", sa.Double),  # the estimated share of its items that are
    sa.Column("judged", sa.BigInteger),  # the items of the pages that it did not replay
    sa.Column("drops", Text),  # JSON: why it was held
    sa.Column("notice", Text),  # JSON: how far its message has got; null if nobody asked for one
)

workers = _table(
    "workers",
    _key("id", sa.BigInteger),  # random, and never reused: the fence on its claims
    _required("job", sa.Integer),
    _required("name", Text),
    _required("started", Time),
    _required("heartbeat", Time),
    _required("lease", Time),
    _zero("rounds"),
    _zero("seeding"),  # it has yet to finish `start()`
    _zero("dismissed"),  # its walk has ended
)

# One row for each host and each stage. Its lock guards its counts and its rows of `work`.
queues = _table(
    "queues",
    _key("id", Id),  # a hash of the job and the name
    _required("job", sa.Integer),
    _required("name", Text),
    _zero("named"),
    _zero("ready"),
    _zero("unfinished"),  # includes `ready` and `deferred`
    _zero("deferred"),
    _zero("done"),
    _zero("failed"),
    _zero("skipped"),
    sa.Column("due", Time),  # when a worker should next take this host; null if nothing is ready
    _zero("next_at", Time),
    sa.Column("holders", Text),  # JSON pairs of worker and permits, in order of arrival
    sa.Column("answered", Text),
    _zero("paused_until", Time),
    sa.Column("down_since", Time),
    _zero("strikes"),
    _zero("slowdown", Time),
    _zero("crawl_delay", Time),
    _zero("banned"),
    sa.Index("crawler_queues_due", "job", "due"),
)

work = _table(
    "work",
    _serial(),
    _required("job", sa.Integer),
    _required("digest", Digest),
    _required("queue", sa.BigInteger),
    # The request or task, as the walk that last reached it gave it.
    _zero("walk", sa.Integer),  # the row is in the walk, and in the counts, if this is the job's
    _zero("kept", sa.SmallInteger),  # no link led here: a reparse replays it as an old page
    _zero("command", sa.Integer),  # the last in which `start()` gave it, until it is done
    _zero("place", sa.Integer),  # minus the priority, so that the index runs one way
    _zero("turn"),  # its order among those of one priority
    sa.Column("max_age", Time),
    sa.Column("lastmod", sa.BigInteger),  # a hash of the latest that a sitemap gave
    _zero("hints", sa.Integer),  # changes of that, or of its `meta`, since it last answered
    sa.Column("key", Text),
    sa.Column("url", Text),
    _required("step", Text),
    sa.Column("spec", Text),
    sa.Column("checksum", sa.BigInteger),  # of a task's first payload; null if it must start over
    sa.Column("parent", sa.BigInteger),
    _zero("redirected", sa.SmallInteger),  # only redirects have led here
    _zero("depth", sa.Integer),
    _zero("exempt", sa.SmallInteger),  # from the setting `include`
    _zero("confined", sa.SmallInteger),
    _zero("local", sa.SmallInteger),
    # How far it has got.
    _required("state", sa.SmallInteger),
    _zero("replay", sa.SmallInteger),  # its next attempt uses the stored response
    _zero("spared", sa.SmallInteger),  # this visit takes its stored response for today's
    _zero("chosen", sa.Integer),  # its rank among the pages that the budget is for
    sa.Column("charged", sa.Integer),  # the period whose budget has paid for it
    _zero("outdated", sa.SmallInteger),  # its request changed while it was claimed
    _zero("altered", sa.SmallInteger),  # its request is not the one that its good answer had
    _zero("rechecked", sa.SmallInteger),
    _zero("attempts", sa.Integer),
    _zero("crashes", sa.SmallInteger),
    sa.Column("worker", sa.BigInteger),
    sa.Column("due", Time),
    sa.Column("status", sa.SmallInteger),
    sa.Column("cause", Text),
    sa.Column("error", Text),
    _required("created", Time),
    sa.Column("updated", Time),
    # Its latest response and answer, which may be of a run that is not accepted.
    _zero("fetched", sa.Integer),  # the walk in which the site last gave or confirmed the response
    _zero("trusted", sa.SmallInteger),
    sa.Column("answered", Time),
    sa.Column("gives", sa.SmallInteger),  # null if it has no items or links stored
    sa.Column("fingerprint", sa.BigInteger),  # of the answer
    sa.Column("target", sa.BigInteger),  # the row that it last redirected to
    # Its last good answer. Only accepting a run writes these.
    sa.Column("seen", Time),  # null if it has none
    _zero("seen_at", sa.Integer),  # the count of visits then
    sa.Column("good_fingerprint", sa.BigInteger),
    *(_zero(name, sa.Double) for name in ("quiet", "changes", "busy")),  # its `freshness.Record`
    _zero("false_hints", sa.Integer),  # requests in a row that a hint led to, and found no change
    sa.Column("gave", sa.SmallInteger),  # null if it has never answered
    _zero("stale", sa.SmallInteger),
    _zero("missed", sa.Integer),  # visits in a row that did not reach it
    sa.Column("first_failed", sa.Integer),  # that visit
    sa.Index("crawler_work_digest", "job", "digest", unique=True),
    sa.Index("crawler_work_walk", "job", "walk", "state", "replay", "queue", "place", "turn", "id"),
)

# Every attempt at a stage, and every attempt at a page that did not succeed.
attempts = _table(
    "attempts",
    _serial(),
    _required("work", sa.BigInteger),
    _required("step", Text),
    _required("attempt", sa.Integer),
    _required("started", Time),
    _required("ended", Time),
    sa.Column("status", sa.SmallInteger),
    sa.Column("error", Text),
    sa.Column("spec", Text),
    sa.Index("crawler_attempts_work", "work"),
)

# A zstd body in parts, each small enough for any server's packet limit.
responses = _table(
    "responses",
    _key("work", sa.BigInteger),
    _key("part", sa.Integer),
    sa.Column("head", Text),
    _required("fetched", Time),
    _required("body", sa.LargeBinary),
)

# Every page has its own items, so a record that two pages list outlives either of them. A row
# belongs to the runs from `added` up to, and not including, `removed`.
items = _table(
    "items",
    _serial(),
    _required("job", sa.Integer),
    _required("work", sa.BigInteger),
    sa.Column("key", Digest),
    _required("data", Text),
    sa.Column("types", Text),  # JSON: see `fieldtypes`
    _zero("kind", sa.SmallInteger),
    _required("added", sa.Integer),
    sa.Column("removed", sa.Integer),
    # Only accepting a run writes these.
    _zero("hidden", sa.SmallInteger),  # another page's item stands in its place
    _zero("missed", sa.Integer),  # visits in a row in which no page gave its key
    sa.Column("seen", Time),  # when one last did, if it has been missed
    sa.Index("crawler_items_work", "work"),
)

# The digests of all the work that a page led to, end to end, in parts.
links = _table(
    "links",
    _serial(),
    _required("job", sa.Integer),
    _required("work", sa.BigInteger),
    _required("digests", sa.LargeBinary),
    _required("added", sa.Integer),
    sa.Column("removed", sa.Integer),
    sa.Index("crawler_links_work", "work"),
)

# Other payloads for known tasks, which wait in case the walk also gives the known one.
discoveries = _table(
    "discoveries",
    _key("job", sa.Integer),
    _key("work", sa.BigInteger),
    _key("depth", sa.Integer),
    _required("parent", sa.BigInteger),
    sa.Column("entry", Text),  # JSON
)

notes = _table(
    "notes",
    _key("job", sa.Integer),
    _key("scope_digest", Digest),
    _key("name_digest", Digest),
    _required("scope", Text),
    _required("name", Text),
    sa.Column("value", Text),
    _required("changed", Time),
    _required("stored", Time),
    _required("worker", sa.BigInteger),
    sa.Column("session", Digest),  # of a cookie, unless it is the default session's
    sa.Index("crawler_notes_session", "job", "session"),
    sa.Index("crawler_notes_stored", "job", "stored"),
)

tallies = _table(
    "tallies",
    _key("job", sa.Integer),
    _key("kind", sa.String(16)),
    _key("name", Name),
    _zero("amount"),
)

# Indexes on `job` and these columns. The first is mostly null, and left out where it can be.
SPARSE = ((work.c.due,), (items.c.key, items.c.removed))
