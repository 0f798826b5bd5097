"""Batch jobs and stages."""

import asyncio
import random
import threading
from collections import Counter

import pytest

import crawler
from crawler import Task

STAGES = """
def start(self):
    return (Task(f"t{n}", {"n": n}) for n in range(self.count))

def note(self, task):
    with open("calls", "a") as file:
        file.write(f"{task.key} {task.stage}\\n")
    time.sleep(self.pause)
    if os.path.exists(f"break-{task.stage}"):
        raise Fail("broken")
    return {**task.payload, task.stage: os.path.exists("second")}

one = two = three = note
"""


def staged(project, count, pause=0, **settings):
    project.batch(STAGES, settings, stages=("one", "two", "three"), count=count, pause=pause)


def test_three_kills_repeat_at_most_the_concurrency_each(project):
    staged(project, 400, pause=0.02, concurrency=8)
    chance = random.Random(5)
    for kills in range(3):
        target = len(project.lines("calls")) + chance.randrange(50, 200)
        project.kill_when(lambda: len(project.lines("calls")) >= target)
        calls = project.lines("calls")
        assert len(calls) - len(set(calls)) <= kills * 8
    project.crawl()
    calls = project.lines("calls")
    assert len(set(calls)) == 1200
    assert len(calls) <= 1200 + 3 * 8
    assert sorted(item["n"] for item in project.items()) == list(range(400))
    # Once a later stage has begun, the earlier had committed, and must not run again.
    order, reached = {"one": 0, "two": 1, "three": 2}, Counter()
    for key, stage in map(str.split, calls):
        assert order[stage] >= reached[key]
        reached[key] = order[stage]


def test_a_task_is_retried_from_a_stage_with_its_stored_input(project, db):
    staged(project, 1)
    broken = project.write("break-three", "")
    project.crawl(code=3)
    [letter] = project.failed()
    assert (letter["key"], letter["stage"], letter["url"]) == ("t0", "three", None)
    assert letter["payload"] == {"n": 0, "one": False, "two": False}
    assert project.status()["stages"]["three"]["failed"] == 1
    assert "unknown stage" in project.refusal("retry", "job", "--key", "t0", "--from", "four")

    broken.rename("second")
    project.crawl("retry", "job", "--key", "t0", "--from", "two")
    project.crawl()
    assert project.lines("calls")[3:] == ["t0 two", "t0 three"]
    assert project.items() == [{"n": 0, "one": False, "two": True, "three": True}]

    project.crawl("retry", "job", "--key", "t0", "--from", "one")
    project.crawl()
    assert project.items() == [{"n": 0, "one": True, "two": True, "three": True}]
    history = project.status("--key", "t0")["history"]
    assert [past["stage"] for past in history[:4]] == ["one", "two", "three", "two"]
    assert (history[0]["input"], history[2]["error"]) == ({"n": 0}, "broken")


def test_renamed_stages_are_refused_and_a_limit_starts_no_extra_task(project):
    staged(project, 10)
    project.crawl("job", "--limit", 3)
    assert len(project.lines("calls")) == 9
    project.batch(STAGES + "deux = note", stages=("one", "deux", "three"), count=10, pause=0)
    assert "'two'" in project.refusal()
    staged(project, 10)
    project.crawl()
    assert len(project.items()) == 10


def test_keys_are_done_once_and_another_payload_is_reported(project):
    def double(task):
        return task.payload["a"] * 2

    first = crawler.run_tasks(double, [("x", {"a": 1, "b": 0}), ("x", {"b": 0, "a": 1})], job="job")
    tasks = [Task("y", {"a": 2}), Task("x", {"a": 9}), Task("y", {"a": 3})]
    second = asyncio.run(crawler.arun_tasks(double, tasks, job="job"))
    assert (first.total, second.total, second.already_done, second.succeeded) == (1, 2, 1, 1)
    assert project.items() == [{"key": "x", "result": 2}, {"key": "y", "result": 4}]
    assert list(project.status()["warnings"].values()) == [2]


def test_each_kind_of_failure_stays_with_its_task(project):
    calls = Counter()

    class Job(crawler.Batch):
        stages = ("first", "fetch")
        settings = {"backoff_base": 0.01, "max_attempts": 3}

        def start(self):
            yield from map(Task, ["flaky", "broken", "refused", "later", "odd result", "quiet"])
            yield Task("odd payload", {"when": object()})
            yield Task("late", "given", stage="fetch")

        async def first(self, task):
            calls[task.key] += 1
            if task.key == "broken" or (task.key == "flaky" and task.attempt < 3):
                raise OSError("no luck")
            if task.key == "refused":
                raise crawler.Fail("no")
            if task.key == "later" and task.attempt == 1:
                raise crawler.Retry(after=0.7)
            return {"data": b"x"} if task.key == "odd result" else task.attempt

        def fetch(self, task):
            return None if task.key == "quiet" else {task.key: task.payload}

    summary = crawler.run(Job)
    assert (summary.succeeded, summary.failed) == (4, 4)
    assert sorted(project.items(), key=str) == [{"flaky": 3}, {"late": "given"}, {"later": 2}]
    errors = {letter["key"]: letter["error"] for letter in project.failed()}
    assert "payload['when']" in errors["odd payload"]
    assert "result['data']" in errors["odd result"]
    assert [calls[key] for key in ("broken", "refused", "odd result", "late")] == [3, 1, 1, 0]
    waited, done = project.status("--key", "later")["history"][:2]
    assert done["started"] - waited["ended"] >= 0.7


def test_a_task_whose_payload_is_mended_runs():
    for payload, failed in ((object(), 1), ("mended", 0)):
        summary = crawler.run_tasks(lambda task: task.payload, {"a": payload}, job="job")
        assert (summary.failed, summary.items) == (failed, 1 - failed)


def test_plain_stages_run_at_full_concurrency():
    together = threading.Barrier(40, timeout=30)
    summary = crawler.run_tasks(
        lambda _: together.wait(), dict.fromkeys(range(80)), job="job", settings={"concurrency": 40}
    )
    assert summary.succeeded == 80


@pytest.mark.parametrize(
    "stage",
    [
        "def process(s, t): time.sleep(600)",
        "async def process(s, t): await asyncio.to_thread(time.sleep, 600)",
    ],
)
def test_a_stuck_stage_times_out_and_the_process_exits(project, stage):
    project.batch(
        f"def start(self): yield Task('a')\n{stage}", {"task_timeout": 0.5, "max_attempts": 2}
    )
    project.crawl(code=3)
    assert [(f["cause"], f["attempts"]) for f in project.failed()] == [("task_timeout", 2)]


@pytest.mark.parametrize("workers", [1, 2])
def test_the_rate_limit_holds_over_all_workers(project, workers):
    body = """
    def start(self): return map(Task, range(25))
    def process(self, task): return {"at": time.time()}
    """
    project.batch(body, {"rate_limit": {"process": 10}})
    project.crawl("job", "--workers", workers)
    times = sorted(item["at"] for item in project.items())
    assert times[-1] - times[0] >= 2.2


def test_a_spider_hands_tasks_to_its_stages(project, site):
    urls = site.tree(6)
    body = """
    def parse(self, response):
        yield Task(response.url, {"url": response.url})
        yield from response.follow_all()
    async def enrich(self, task):
        return task.payload | {"title": (await self.fetch(task.key)).get("title")}
    def publish(self, task):
        return task.payload
    """
    project.spider(site.url("/0"), body=body, stages=("enrich", "publish"))
    project.crawl()
    assert sorted((item["url"], item["title"]) for item in project.items()) == [
        (u, u[-1]) for u in urls
    ]


def test_cancelling_arun_stops_cleanly(project):
    async def main():
        started = asyncio.Event()

        async def work(task):
            started.set()
            await asyncio.sleep(0.2)

        run = asyncio.create_task(crawler.arun_tasks(work, dict.fromkeys(range(500)), job="job"))
        await started.wait()
        run.cancel()
        await asyncio.wait([run])
        return run.cancelled()

    assert asyncio.run(main())
    status = project.status()
    assert status["done"] > 0
    assert (status["processing"], status["done"] + status["pending"]) == (0, 500)
