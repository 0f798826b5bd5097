"""The tables. Times are seconds since the epoch on the database's clock.

What was asked is in `work`, what the site said in `responses`, what a callback made of that in
`answers`, and what a run took for true in `accepted`. An answer's `items` and `links` bear the runs
that they belong to, so one that does not change is stored once.

A change to them, or to what their values mean, needs a new `FORMAT` and a file in `migrations`.
A column added to a table must be nullable or have a server default.
"""

from functools import partial
from typing import Any

import sqlalchemy as sa

from crawler.store.db.columns import (
    Digest,
    Id,
    Name,
    Text,
    Time,
    key,
    required,
    serial,
    sparse,
    table,
    zero,
)

FORMAT = 4

metadata = sa.MetaData()
_table = partial(table, metadata)

version = _table("format", key("version", sa.Integer))

jobs = _table(
    "jobs",
    serial(),
    sa.Column("name", Name, nullable=False, unique=True),
    required("spider", Text),
    required("arguments", Text),  # JSON, with secrets hidden
    sa.Column("overrides", Text),  # JSON: the settings given by `-s`, with secrets hidden
    required("stages", Text),  # JSON
    sa.Column("input", Text),  # the path of the latest input file
    sa.Column("code", sa.BigInteger),  # a hash of the source that began the walk
    sa.Column("rules", Text),  # JSON: what the latest command asked of its runs
    zero("seeded"),  # `start()` has run to its end in this walk
    zero("run"),  # the latest
    zero("accepted"),  # the latest accepted run; 0 before the first
    zero("walk"),  # the latest
    zero("visit"),  # the latest: the first crawl is 1, and each refresh adds one
    zero("first_walk"),  # of that visit
    zero("draft"),  # the work that is yet to be accepted or discarded; either begins the next
    zero("room"),  # new listings that the budget pays for as they are found
    zero("reparsing"),  # the walk will also replay the pages that no link leads it to
    zero("commands"),
    zero("peak"),  # the most items in any run that has been forgotten
    sa.Column("scope", Text),  # JSON: the settings by which its queue was last trimmed
    sa.Column("skips", Text),  # JSON: the patterns of `crawl skip`
    sa.Column("visit_began", Time),
    zero("varied"),  # the latest visit that changed its arguments
    sa.Column("complete", Text),  # JSON: the `LastRun` that the next visit will get
    sa.Column("last_run", Text),  # JSON: the one that this visit got
    zero("filed"),  # the last draft before which every accepted download was moved into place
    zero("logins"),  # of all sessions, since the job last had no worker
)

# The job's row is their lock.
logins = _table(
    "logins",
    key("job", sa.Integer),
    key("digest", Digest),
    required("session", Text),  # empty for the default one
    zero("number"),  # of its latest login, among the job's
    sa.Column("worker", sa.BigInteger),  # who is signing in now
    sa.Index("crawler_logins_number", "job", "number"),
)

runs = _table(
    "runs",
    key("job", sa.Integer),
    key("run", sa.Integer),
    sa.Column("kind", sa.String(16)),
    required("phase", sa.String(16)),
    zero("hidden", sa.SmallInteger),  # readers get the accepted run in its place
    required("started", Time),
    sa.Column("ended", Time),  # when its walk last ran dry
    sa.Column("overrides", Text),  # JSON: the limits that `-s` gave for this run alone
    *(sa.Column(name, sa.BigInteger) for name in ("total", "new", "changed", "gone", "stale")),
    sa.Column("missing", sa.BigInteger),  # items that it did not find, and kept all the same
    sa.Column("remarks", Text),  # JSON: its `Remarks`
    zero("abandoned", sa.Integer),  # the unfinished refreshes in a row whose place it took
    sa.Column("stale_since", Time),
    sa.Column("max_stale", sa.Double),
    # These are null unless it left some pages unrequested.
    *(sa.Column(name, sa.BigInteger) for name in ("requested", "replayed")),
    sa.Column("oldest", Time),  # of the answers behind its items
    sa.Column("current", sa.Double),  # the estimated share of its items that are
    sa.Column("sampled", sa.BigInteger),  # the items of its requested pages that were not stale
    sa.Column("unconfirmed", sa.BigInteger),  # those of them that now are
    sa.Column("passing", Text),  # JSON: the `keeping.Pass` that it was part of
    zero("delivering", sa.SmallInteger),  # the command that accepted it has yet to end
    sa.Column("drops", Text),  # JSON: why it was held
    sa.Column("notice", Text),  # JSON: how far its message has got; null if nobody asked for one
)

workers = _table(
    "workers",
    key("id", sa.BigInteger),  # random, and never reused: the fence on its claims
    required("job", sa.Integer),
    required("name", Text),
    required("started", Time),
    required("heartbeat", Time),
    required("lease", Time),
    zero("rounds"),
    zero("seeding"),  # it has yet to finish `start()`
    zero("dismissed"),  # its walk has ended
)

# One row for each host and each stage. Its lock guards its counts and its rows of `work`.
queues = _table(
    "queues",
    key("id", Id),  # a hash of the job and the name
    required("job", sa.Integer),
    required("name", Text),
    zero("named"),
    zero("ready"),
    zero("unfinished"),  # includes `ready` and `deferred`
    zero("deferred"),
    zero("done"),
    zero("failed"),
    zero("skipped"),
    sa.Column("due", Time),  # when a worker should next take this host; null if nothing is ready
    zero("next_at", Time),
    sa.Column("holders", Text),  # JSON pairs of worker and permits, in order of arrival
    sa.Column("answered", Text),
    zero("paused_until", Time),
    sa.Column("down_since", Time),
    zero("strikes"),
    zero("slowdown", Time),
    zero("crawl_delay", Time),
    zero("banned"),
    sa.Index("crawler_queues_due", "job", "due"),
)

work = _table(
    "work",
    serial(),
    required("job", sa.Integer),
    required("digest", Digest),
    required("queue", sa.BigInteger),
    required("created", Time),
    # The request or task, as the walk that last reached it gave it.
    sa.Column("key", Text),
    sa.Column("url", Text),
    required("step", Text),
    sa.Column("spec", Text),
    sa.Column("max_age", Time),
    # Of a page's `lastmod`, or of a task's first payload. A task that has none must start over.
    sa.Column("checksum", sa.BigInteger),
    zero("place", sa.Integer),  # minus the priority, so that the index runs one way
    # How that walk came to it.
    zero("walk", sa.Integer),  # the row is in the walk, and in the counts, if this is the job's
    zero("command", sa.Integer),  # the last in which `start()` gave it, until it is done
    sa.Column("parent", sa.BigInteger),
    zero("depth", sa.Integer),
    zero("road", sa.SmallInteger),  # the bits of `Road`
    zero("turn"),  # its order within a priority: listings below 0, new pages 0, others above
    # How far it has got.
    required("state", sa.SmallInteger),
    zero("mode", sa.SmallInteger),
    zero("tried", sa.Integer),  # the last draft that requested it, or that set out to
    sa.Column("response", sa.Integer),  # the draft of the one to replay, or to have confirmed
    sa.Column("target", sa.BigInteger),  # the row that it last redirected to
    zero("rechecked", sa.SmallInteger),
    zero("attempts", sa.Integer),
    zero("crashes", sa.SmallInteger),
    sa.Column("worker", sa.BigInteger),
    sa.Column("due", Time),
    sa.Column("status", sa.SmallInteger),
    sa.Column("cause", Text),
    sa.Column("error", Text),
    sa.Column("updated", Time),
    sparse("crawler_work_due", "due"),
    sa.Index("crawler_work_digest", "job", "digest", unique=True),
    sa.Index("crawler_work_walk", "job", "walk", "state", "mode", "queue", "place", "turn", "id"),
)

# A zstd body in parts, each small enough for any server's packet limit. Each draft stores its
# own, so a bad night never overwrites the response that an accepted answer was made of. The
# responses to a page's own requests, by its scripts or its callback, are packed with it.
responses = _table(
    "responses",
    key("work", sa.BigInteger),
    key("draft", sa.Integer),
    key("part", sa.Integer),
    sa.Column("head", Text),
    required("fetched", Time),
    required("body", sa.LargeBinary),
)


def _answer() -> list[sa.Column[Any]]:
    """What a callback, an errback or a last stage made of one request."""
    return [
        key("work", Id),
        required("job", sa.Integer),
        zero("draft", sa.Integer),
        # The request.
        sa.Column("url", Text),
        sa.Column("step", Text),
        sa.Column("spec", Text),
        sa.Column("checksum", sa.BigInteger),
        # The response.
        sa.Column("response", sa.Integer),  # its draft, if it is stored
        sa.Column("target", sa.BigInteger),
        sa.Column("seen", Time),  # when the site gave or confirmed it
        zero("visit", sa.Integer),  # and in which visit
        # The result.
        sa.Column("basis", sa.BigInteger),  # a hash of the code, the arguments and the scope
        zero("by_errback", sa.SmallInteger),
        sa.Column("gives", sa.SmallInteger),  # the bits of `Gave`
        sa.Column("fingerprint", sa.BigInteger),
        sa.Column("dropped", Text),  # JSON: the links that it dropped, by reason
    ]


# Those of the latest visit.
answers = _table("answers", *_answer(), sa.Index("crawler_answers_job", "job"))

# Only accepting a run adds or changes these. A row that is gone has no `seen`, and one that has
# never answered has no `gives` either.
accepted = _table(
    "accepted",
    *_answer(),
    *(zero(name, sa.Double) for name in ("quiet", "changes", "busy")),  # its `rates.Record`
    zero("hinted", sa.SmallInteger),  # its `meta` or `lastmod` has changed since it was requested
    zero("false_hints", sa.Integer),  # requests in a row that a hint led to, and found no change
    zero("stale", sa.SmallInteger),
    zero("missing_since", sa.Integer),  # the first pass that counts as missing it; 0 if linked
    sa.Column("first_failed", sa.Integer),  # that visit
    sa.Column("missing_in", sa.Integer),  # the first draft in which it gave 404 or 410
)

# Every attempt at a stage, and every attempt at a page that did not succeed.
attempts = _table(
    "attempts",
    serial(),
    required("work", sa.BigInteger),
    required("step", Text),
    required("attempt", sa.Integer),
    required("started", Time),
    required("ended", Time),
    sa.Column("status", sa.SmallInteger),
    sa.Column("error", Text),
    sa.Column("spec", Text),
    sa.Index("crawler_attempts_work", "work"),
)

# Every page has its own items, so a record that two pages list outlives either of them. A row
# belongs to the runs from `added` up to, and not including, `removed`.
items = _table(
    "items",
    serial(),
    required("job", sa.Integer),
    required("work", sa.BigInteger),
    sa.Column("key", Digest),
    required("data", Text),
    sa.Column("types", Text),  # JSON: see `fieldtypes`
    zero("kind", sa.SmallInteger),
    required("added", sa.Integer),
    sa.Column("removed", sa.Integer),
    zero("appeared", sa.Integer),  # the visit whose response it first came from
    # Only accepting a run writes these.
    zero("hidden", sa.SmallInteger),  # another page's item stands in its place
    zero("missing_since", sa.Integer),  # 0 while its page gives it; then the rest are its own
    sa.Column("seen", Time),
    zero("visit", sa.Integer),
    zero("stale", sa.SmallInteger),
    sparse("crawler_items_key_removed", "key", "removed"),
    sa.Index("crawler_items_work", "work"),
)

# The digests of all the work that a page led to, end to end, in parts.
links = _table(
    "links",
    serial(),
    required("job", sa.Integer),
    required("work", sa.BigInteger),
    required("digests", sa.LargeBinary),
    required("added", sa.Integer),
    sa.Column("removed", sa.Integer),
    sa.Index("crawler_links_work", "work"),
)

# Other payloads for known tasks, which wait in case the walk also gives the known one.
discoveries = _table(
    "discoveries",
    key("job", sa.Integer),
    key("work", sa.BigInteger),
    key("depth", sa.Integer),
    required("parent", sa.BigInteger),
    sa.Column("entry", Text),  # JSON
)

notes = _table(
    "notes",
    key("job", sa.Integer),
    key("scope_digest", Digest),
    key("name_digest", Digest),
    required("scope", Text),
    required("name", Text),
    sa.Column("value", Text),
    required("changed", Time),
    required("stored", Time),
    required("worker", sa.BigInteger),
    sa.Column("session", Digest),  # of a cookie, unless it is the default session's
    sa.Index("crawler_notes_session", "job", "session"),
    sa.Index("crawler_notes_stored", "job", "stored"),
)

# The columns of the latest file of each kind of export, which the next one keeps to.
layouts = _table(
    "layouts",
    key("job", sa.Integer),
    key("digest", Digest),  # of the kind's name
    sa.Column("code", sa.BigInteger),
    required("shapes", Text),  # JSON
)

tallies = _table(
    "tallies",
    key("job", sa.Integer),
    key("kind", sa.String(16)),
    key("name", Name),
    zero("amount"),
)
