"""The store, driven a round at a time as a worker drives it, with no sockets and no spider."""

import asyncio
import contextlib
import json

import pytest
import sqlalchemy as sa

from crawler.options.settings import Settings
from crawler.records.page import Hop, Page
from crawler.records.rounds import Demand, Round
from crawler.records.work import Entry, Gave, Item, Outcome, State, digest
from crawler.store.db import schema
from crawler.store.db.database import Database
from crawler.store.runs.beginning import Definition
from crawler.store.runs.phases import RunRules
from crawler.store.store import Store
from crawler.store.worker_store import WorkerStore

pytestmark = pytest.mark.core

HOST = "shop.test"


def entry(path, depth=0, **spec):
    url = f"http://{HOST}{path}"
    return Entry(digest(url), HOST, None, url, "parse", json.dumps(spec) if spec else None, depth)


class Worker:
    """Holds its claims by path."""

    def __init__(self, loop, settings=None, code=1, begun=None, **command):
        wanted = Definition(
            name="job",
            spider="job",
            args={},
            stages=(),
            has_step=lambda step: True,
            settings=Settings(**settings or {}),
            overrides={},
            run_overrides={},
            input=None,
            code=code,
            **command,
        )

        async def join():
            self.store = WorkerStore("job.db", wanted, brokered=False)
            self.begun = begun or await self.store.begin(frozenset(), RunRules())
            await self.store.join(self.begun, seeding=True, is_first=not begun)

        self.wait, self.claims = loop.run_until_complete, {}
        self.wait(join())
        self.round(seeds=[entry("/")], seeded=True)

    def round(self, **parts):
        round_ = Round(demands={HOST: Demand(0, 100)}, replay_room=100, **parts)
        round_.idle = not self.claims
        reply = self.wait(self.store.exchange(round_))
        self.claims |= {c.url.removeprefix(f"http://{HOST}"): c for c in reply.claims}
        return reply

    def answer(self, path, *links, items=(), lands_on=None, body=b"body", **spec):
        claim = self.claims.pop(path)
        done = Outcome(claim, State.DONE, 1, ended=1, status=200, fetched=not claim.uses_stored)
        done.entries = [entry(link, claim.depth + 1, **spec) for link in links]
        done.links = b"".join(one.digest for one in done.entries)
        done.items = [Item(json.dumps({"name": name}), None) for name in items]
        done.gives = Gave.ITEMS * bool(items) | Gave.LINKS * bool(links)
        done.page = Page(claim.url, 200, content=body)
        if lands_on:
            done.target = entry(lands_on, claim.depth, via=claim.url)
            done.page = Page(done.target.url, 200, history=[Hop(claim.url, 302, [])])
        self.round(outcomes=[done])

    def fail(self, path, *, with_response=False):
        claim = self.claims.pop(path)
        failed = Outcome(claim, State.FAILED, 1, ended=1, cause="broken", error="broken")
        if with_response:
            failed.fetched, failed.page = True, Page(claim.url, 200, content=b"captcha")
        self.round(outcomes=[failed])

    def leave(self):
        self.wait(self.store.close(5))

    def end(self):
        """Returns the names of the items that readers then get."""
        assert self.round().ended and not self.claims
        self.leave()
        with Store("job.db", "job") as store:
            if measure := store.measure():
                store.conclude(measure, measure.drops)
            store.end_command()
            with store.outputs() as outputs:
                return sorted(json.loads(item.data)["name"] for item in outputs.items())


@pytest.fixture
def join():
    with contextlib.closing(asyncio.new_event_loop()) as loop:
        yield lambda **options: Worker(loop, **options)


@pytest.fixture
def crawled(join):
    worker = join()
    worker.answer("/", "/a", items="root")
    worker.answer("/a", items="abcdefgh")
    return worker.end()


@pytest.mark.parametrize(("code", "claims"), [(1, {"/a": False}), (2, {"/": True})])
def test_an_edit_in_mid_refresh_replays_what_was_fetched(join, crawled, code, claims):
    worker = join(refresh=True)
    worker.answer("/", "/a")
    worker.leave()
    worker = join(refresh=True, code=code)
    assert {path: claim.uses_stored for path, claim in worker.claims.items()} == claims
    worker.leave()


@pytest.mark.parametrize(("items", "body"), [("abcdefgh", b"second"), ("", b"body")])
def test_no_response_of_a_held_run_is_confirmed_later(join, crawled, items, body):
    worker = join(refresh=True)
    worker.answer("/", "/a", items="root", body=b"second")
    worker.answer("/a", items=items)
    assert worker.end() == crawled
    worker = join(refresh=True)
    assert Page.unpack(worker.claims["/"].stored).content == body
    worker.leave()


@pytest.mark.parametrize(
    ("with_response", "spec", "body"),
    [
        (False, {"meta": {"a": 1}}, b"body"),
        (False, {"headers": {"A": "1"}}, None),
        (True, {}, b"body"),
    ],
)
def test_only_a_good_response_to_the_same_request_is_confirmed(
    join, crawled, with_response, spec, body
):
    worker = join(refresh=True)
    worker.answer("/", "/a", items="root")
    worker.fail("/a", with_response=with_response)
    assert worker.end() == crawled
    worker = join(refresh=True)
    worker.answer("/", "/a", **spec)
    stored = worker.claims["/a"].stored
    assert (stored and Page.unpack(stored).content) == body
    worker.leave()


def test_a_redirect_that_is_done_again_takes_its_items_to_its_new_target(join):
    worker = join(settings={"max_depth": 5})
    worker.answer("/", "/far", "/near")
    worker.answer("/far", "/farther")
    worker.answer("/farther", "/moved")
    worker.answer("/moved", items=["old"], lands_on="/old")
    worker.answer("/near", "/moved")
    worker.answer("/moved", items=["new"], lands_on="/new")
    assert worker.end() == ["new"]


def test_a_page_that_comes_nearer_while_it_is_claimed_is_replayed(join):
    worker = join(settings={"max_depth": 3})
    worker.answer("/", "/far", "/near")
    worker.answer("/far", "/farther")
    worker.answer("/farther", "/page")
    worker.answer("/near", "/page")
    worker.answer("/page")
    assert (worker.claims["/page"].uses_stored, worker.claims["/page"].depth) == (True, 2)
    worker.leave()


@pytest.mark.parametrize(("fails", "left"), [(True, ["a"]), (False, [])])
def test_a_new_listing_that_fails_keeps_the_pages_that_were_not_reached(join, fails, left):
    worker = join()
    worker.answer("/", "/monday")
    worker.answer("/monday", "/a")
    worker.answer("/a", items="a")
    worker.end()
    worker = join(refresh=True)
    worker.answer("/", "/elsewhere/tuesday")
    (worker.fail if fails else worker.answer)("/elsewhere/tuesday")
    assert worker.end() == left


def test_a_round_whose_commit_is_not_acknowledged_is_applied_once(join):
    worker, commit = join(), sa.engine.default.DefaultDialect.do_commit

    def commit_and_lose_the_answer(dialect, connection):
        commit(dialect, connection)
        monkeypatch.undo()
        raise dialect.loaded_dbapi.OperationalError(1213, "try again")

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(
            sa.engine.default.DefaultDialect, "do_commit", commit_and_lose_the_answer
        )
        worker.answer("/", "/a", items="x")
    assert [*worker.claims] == ["/a"]
    worker.answer("/a")
    assert worker.end() == ["x"]


def test_a_worker_writes_nothing_to_a_walk_that_another_has_ended(join):
    first, second = join(), join()
    first.answer("/", items="a")
    assert first.end() == ["a"]
    assert second.round(seeds=[entry("/late")]).ended
    second.leave()
    with Store("job.db", "job") as store:
        assert store.totals().pending == 0


def test_a_worker_that_comes_after_the_hold_does_not_undo_it(join):
    worker = join()
    worker.answer("/", items="abcdef")
    worker.end()
    worker = join(refresh=True)
    worker.answer("/", items="a")
    worker.end()
    late = join(begun=worker.begun)
    assert late.round().ended
    late.leave()
    with Store("job.db", "job") as store:
        assert store.state().run.phase == "held"


def test_no_table_is_too_wide_to_read():
    assert max(len(table.c) for table in schema.metadata.sorted_tables) <= 32


def test_a_pass_over_a_jobs_rows_is_never_in_the_order_of_their_digests(tmp_path):
    """A table's indexes are a set, so their order can differ from one database to the next."""
    query = "EXPLAIN QUERY PLAN SELECT url FROM crawler_work WHERE job=1"
    for number in range(10):
        with Database(str(tmp_path / f"{number}.db")) as db:
            db.create()
            [(*_, plan)] = db.read(lambda tx: tx.sql(query).fetchall())
        assert "crawler_work_digest" not in plan
