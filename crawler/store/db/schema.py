"""The tables. Times are seconds since the epoch on the database's clock.

A change to them, or to what their values mean, needs a new `FORMAT` and a file in `migrations`.
A column added to a table must be nullable or have a server default.
"""

from functools import partial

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

FORMAT = 3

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
    zero("visit"),  # the walk that began the first crawl, or the latest refresh
    zero("accepted_visit"),
    zero("visits"),  # how many have been accepted
    zero("planned"),  # the visit whose pages have been chosen for its budget
    zero("period"),  # changes whenever `spent` begins again at 0
    zero("spent"),  # pages that have been charged to the budget
    zero("reparsing"),  # the walk will also replay the pages that no link leads it to
    zero("commands"),
    zero("peak"),  # the most items in any run that has been forgotten
    sa.Column("scope", Text),  # JSON: the settings by which its queue was last trimmed
    sa.Column("skips", Text),  # JSON: the patterns of `crawl skip`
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
    # The request or task, as the walk that last reached it gave it.
    zero("walk", sa.Integer),  # the row is in the walk, and in the counts, if this is the job's
    zero("kept", sa.SmallInteger),  # no link led here: a reparse replays it as an old page
    zero("command", sa.Integer),  # the last in which `start()` gave it, until it is done
    zero("place", sa.Integer),  # minus the priority, so that the index runs one way
    zero("turn"),  # its order among those of one priority
    sa.Column("max_age", Time),
    sa.Column("lastmod", sa.BigInteger),  # a hash of the latest that a sitemap gave
    zero("hints", sa.Integer),  # changes of that, or of its `meta`, since it last answered
    sa.Column("key", Text),
    sa.Column("url", Text),
    required("step", Text),
    sa.Column("spec", Text),
    sa.Column("checksum", sa.BigInteger),  # of a task's first payload; null if it must start over
    sa.Column("parent", sa.BigInteger),
    zero("redirected", sa.SmallInteger),  # only redirects have led here
    zero("depth", sa.Integer),
    zero("exempt", sa.SmallInteger),  # from the setting `include`
    zero("confined", sa.SmallInteger),
    zero("local", sa.SmallInteger),
    # How far it has got.
    required("state", sa.SmallInteger),
    zero("replay", sa.SmallInteger),  # its next attempt uses the stored response
    zero("spared", sa.SmallInteger),  # this visit takes its stored response for today's
    zero("chosen", sa.Integer),  # its rank among the pages that the budget is for
    sa.Column("charged", sa.Integer),  # the period whose budget has paid for it
    zero("outdated", sa.SmallInteger),  # its request changed while it was claimed
    zero("altered", sa.SmallInteger),  # its request is not the one that its good answer had
    zero("rechecked", sa.SmallInteger),
    zero("attempts", sa.Integer),
    zero("crashes", sa.SmallInteger),
    sa.Column("worker", sa.BigInteger),
    sa.Column("due", Time),
    sa.Column("status", sa.SmallInteger),
    sa.Column("cause", Text),
    sa.Column("error", Text),
    required("created", Time),
    sa.Column("updated", Time),
    # Its latest response and answer, which may be of a run that is not accepted.
    zero("fetched", sa.Integer),  # the walk in which the site last gave or confirmed the response
    zero("trusted", sa.SmallInteger),
    sa.Column("answered", Time),
    sa.Column("gives", sa.SmallInteger),  # null if it has no items or links stored
    sa.Column("fingerprint", sa.BigInteger),  # of the answer
    sa.Column("target", sa.BigInteger),  # the row that it last redirected to
    # Its last good answer. Only accepting a run writes these.
    sa.Column("seen", Time),  # null if it has none
    zero("seen_at", sa.Integer),  # the count of visits then
    sa.Column("good_fingerprint", sa.BigInteger),
    *(zero(name, sa.Double) for name in ("quiet", "changes", "busy")),  # its `freshness.Record`
    zero("false_hints", sa.Integer),  # requests in a row that a hint led to, and found no change
    sa.Column("gave", sa.SmallInteger),  # null if it has never answered
    zero("stale", sa.SmallInteger),
    zero("missed", sa.Integer),  # visits in a row that did not reach it
    sa.Column("first_failed", sa.Integer),  # that visit
    sparse("crawler_work_due", "due"),
    sa.Index("crawler_work_digest", "job", "digest", unique=True),
    sa.Index("crawler_work_walk", "job", "walk", "state", "replay", "queue", "place", "turn", "id"),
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

# A zstd body in parts, each small enough for any server's packet limit.
responses = _table(
    "responses",
    key("work", sa.BigInteger),
    key("part", sa.Integer),
    sa.Column("head", Text),
    required("fetched", Time),
    required("body", sa.LargeBinary),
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
    # Only accepting a run writes these.
    zero("hidden", sa.SmallInteger),  # another page's item stands in its place
    zero("missed", sa.Integer),  # visits in a row in which no page gave its key
    sa.Column("seen", Time),  # when one last did, if it has been missed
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

tallies = _table(
    "tallies",
    key("job", sa.Integer),
    key("kind", sa.String(16)),
    key("name", Name),
    zero("amount"),
)
