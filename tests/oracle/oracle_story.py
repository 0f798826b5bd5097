"""One seed's story: a first crawl, busy nights, quiet ones until the data is right, and a
trouble that lasts."""

import math
import random

from oracle_checks import Judge, check_requests
from oracle_commands import Kill, RealClock, ShiftedClock, User
from oracle_excuses import Visit
from oracle_plan import draw_plan
from oracle_site import Fault, Site, draw_fault
from oracle_stock import Stock

from crawler import UsageError


class Refused(Exception):
    """The product refused the budget, with good reason."""


class Story:
    def __init__(self, seed, db, monkeypatch, webhook=None):
        self._webhook = webhook
        self._chance = random.Random(seed)
        self._plan = draw_plan(self._chance)
        self.lines = [f"seed {seed}: {self._plan}"]
        self._stock = Stock(self._plan, self._chance)
        self._site = Site(self._plan, self._stock)
        self._max_age = max(self._plan.product_max_age or 0, self._plan.listing_max_age or 0)
        if "://" in db:
            self._clock = RealClock(night=0.4 if self._max_age else 0)
        else:
            self._clock = ShiftedClock(monkeypatch)
        self._user = User(db, self._plan, self._site, self._clock)
        self._judge = Judge(self._plan, self._stock, self.lines.append)
        self._visits = {}  # by run, oldest first

    def play(self):
        try:
            self._night(["the first crawl"], may_kill=True)
            self._busy_nights()
            self._quiet_nights()
            self._lasting_trouble()
        except Refused as refusal:
            self.lines.append(f"  refused: {refusal}")

    def _busy_nights(self):
        for _ in range(self._plan.busy_nights):
            self._pass_night()
            if self._site.fault and self._chance.random() < 0.45:
                self._site.fault = None
            elif not self._site.fault and self._plan.faults and self._chance.random() < 0.3:
                self._site.fault = draw_fault(self._plan, self._chance)
            self._night(self._stock.change(), may_kill=True)

    def _quiet_nights(self):
        self._site.fault = None
        nights = self._patience()
        was_right = False
        for _ in range(nights):
            self._pass_night()
            summary = self._night(["quiet"], may_kill=False)
            is_right = self._judge.is_right()
            if is_right and was_right:
                return
            was_right = is_right
        if not was_right:
            self._check_it_says_so(summary, nights)

    def _lasting_trouble(self):
        """From now on the data can only get more wrong, so every night must be heard of.

        The first nights are forgiven: one may be chance, and `max_age` lets pages rest. A budget's
        few failures may pass for chance for one turn more, but must still show in the exit code.
        """
        trouble = self._chance.choice(["error", "waiting room", "notice", "too little time"])
        limit = 1 if trouble == "too little time" else None
        if not limit:
            self._site.fault = Fault(trouble, share=1, places=range(99), salt=0)
        self._user.webhook = self._webhook
        forgiven = 1 + self._max_age
        for night in range(forgiven + 2 + self._turn()):
            self._pass_night()
            self.lines.append(f"night {self._stock.night}: {trouble}, {self._stock.change()}")
            summary = self._crawl(None, limit)
            is_alarm = summary.exit_code in (4, 5)
            if self._webhook:
                titles = self._webhook.titles()
                assert len(titles) == is_alarm, f"UNTOLD: {titles}, {summary}"
            if night >= forgiven and not self._judge.is_right():
                may_be_chance = summary.exit_code == 3 and night < forgiven + self._turn()
                assert is_alarm or may_be_chance, f"UNHEARD: {summary}"
            if night > forgiven and is_alarm:
                return

    def _turn(self):
        """The nights that the budget takes to go round the whole shop."""
        pages = math.ceil(len(self._stock.products) / self._plan.per_listing) + 1
        pages += self._plan.dead_links
        if self._plan.source != "listing":
            pages += len(self._stock.products) * (1 + self._plan.fetches_price)
        return math.ceil(pages / self._plan.budget) if self._plan.budget else 0

    def _patience(self):
        return 5 + 10 * self._turn() + 4 * self._max_age

    def _check_it_says_so(self, summary, nights):
        wrong = self._judge.wrong_rows()
        missing = self._judge.missing_skus()
        state = f"after {nights} quiet nights, {missing} are missing, and these are wrong: {wrong}"
        has_obstacle = self._plan.budget or self._plan.has_broken_pages
        assert has_obstacle, f"NEVER RIGHT: {state}"
        is_marked = not missing and all(row["_stale"] for row in wrong)
        assert is_marked or summary.exit_code in (4, 5), f"WRONG IN SILENCE: {state}"
        self.lines.append(f"  not right, and says so: {state}")

    def _pass_night(self):
        self._clock.pass_night()
        self._stock.night += 1

    def _night(self, changes, may_kill):
        self.lines.append(f"night {self._stock.night}: {', '.join(changes)}")
        if self._site.fault:
            self.lines.append(f"  {self._site.fault}")
        kills = self._draw_kills() if may_kill and self._plan.has_kills else []
        for kill in [*kills, None]:
            if summary := self._crawl(kill):
                break
        assert summary, "the command died, and no kill was planned"
        assert summary.exit_code in (0, 3, 4, 5), summary
        # A user who looks at the site on a bad night sees that the loss is not real.
        if summary.held and not self._site.fault:
            self.lines.append("  crawl accept")
            self._user.accept()
            self._look(budget=None)
        return summary

    def _draw_kills(self):
        pages = self._plan.products
        if self._plan.source == "listing":
            pages //= self._plan.per_listing
        pages = min(pages, self._plan.budget or pages)
        return [
            Kill(
                requests=self._chance.randint(1, pages // self._plan.workers + 1),
                statements=self._chance.choice([0, self._chance.randint(1, 120)]),
            )
            for _ in range(self._chance.choice([0, 1, 1, 2]))
        ]

    def _crawl(self, kill, limit=None):
        is_first = self._stock.night == 0
        has_budget = self._plan.first_crawl_has_budget or not is_first
        budget = self._plan.budget if has_budget else None
        try:
            summary = self._user.crawl(refresh=not is_first, budget=budget, kill=kill, limit=limit)
        except UsageError as error:
            is_keyless = self._plan.source == "listing" and not self._plan.item_key
            if not (budget and is_keyless and "item_key" in str(error)):
                raise
            self._look(budget)
            raise Refused(error) from error
        self.lines.append(f"  exit {summary.exit_code}" if summary else f"  killed: {kill}")
        self._look(budget)
        return summary

    def _look(self, budget):
        hits = self._site.take_log()
        run = self._user.last_run()
        if hits:
            self.lines.append(f"  requests: {' '.join(map(_describe, hits))}")
        facts = ", ".join(f"{name}={value}" for name, value in run.items() if value)
        self.lines.append(f"  {facts}")

        # By run and not by night, since a kill at the very end may rightly lead to a second run.
        visit = self._visits.setdefault((run["run"], run["started"]), Visit())
        visit.hits += hits
        visit.is_accepted = not run["hidden"]
        if hits:
            check_requests(visit, budget)
        self._judge.look(self._user.items(), list(self._visits.values()))


def _describe(hit):
    words = hit.path.removeprefix("/product/")
    if hit.fault or hit.status != 200:
        words += f"({'notice' if hit.fault == 'notice' else hit.status})"
    if hit.shown:
        words += f"[{','.join(hit.shown)}]"
    return words
