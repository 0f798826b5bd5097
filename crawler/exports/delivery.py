"""All the outputs of a command or a call. One that cannot be written does not hold up the rest."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from crawler import folders
from crawler.errors import CrawlerError, Halted, UsageError
from crawler.exports import targets
from crawler.exports.targets import JOB, STDOUT
from crawler.exports.views import View
from crawler.records.summary import Summary, Written
from crawler.store import Store
from crawler.text.printing import presentable
from crawler.text.units import count
from crawler.verdict import Advice

if TYPE_CHECKING:
    from crawler.exports.output import Output


class Delivered(NamedTuple):
    written: list[Written]
    notes: list[str]
    error: CrawlerError | None = None  # for all that could not be written

    def lines(self) -> list[str]:
        return [*(_line(one) for one in self.written if one.target != STDOUT), *self.notes]


@dataclass(frozen=True)
class Delivery:
    """`table` and `shared` are for those of the targets that are databases."""

    targets: Sequence[str]
    table: str | None = None
    shared: bool = False
    view: View = field(default_factory=View)

    def check(self, job: str) -> None:
        for output in self._outputs(job):
            output.check(job, self.view)

    def check_apart(self) -> None:
        """Refuse an output in which each of several jobs would replace the one before."""
        for target, table, shared in self._outputs(JOB):
            if folders.is_bucket(target):
                folders.at(target.replace(JOB, "job"))
            if JOB in target or target == STDOUT:
                continue
            if not targets.is_database(target):
                raise UsageError(f"each job would replace {target}: put {JOB} in its name")
            if table is not None and JOB not in table and not shared:
                raise UsageError(f"several jobs can fill the table '{table}' only with --shared")

    def after_run(self, store: Store, summary: Summary, advice: Advice) -> Delivered:
        obstacle = next((finding for finding in summary.findings if finding.withholds), None)
        if obstacle and self._outputs(store.name):
            return Delivered([], [f"Wrote nothing, since the run {obstacle.title}."])
        return self.write(store, advice)

    def write(self, store: Store, advice: Advice) -> Delivered:
        written = []
        notes = []
        errors = []
        for output in self._outputs(store.name):
            try:
                one, more = output.write(store, self.view)
            except CrawlerError as error:
                if isinstance(error, Halted):
                    error.add_note(f"To deliver: {advice.delivery(output.words)}")
                errors.append(error)
            else:
                written.append(one)
                notes += more
        return Delivered(written, notes, _as_one(errors) if errors else None)

    def _outputs(self, job: str) -> "list[Output]":
        names = [*dict.fromkeys(target.replace(JOB, job) for target in self.targets if target)]
        table = self.table and self.table.replace(JOB, job)
        if not any(map(targets.is_database, names)) and (table is not None or self.shared):
            flag = "--shared" if table is None else "--table"
            raise UsageError(f"{flag} needs -o with a database URL, such as sqlite:///items.db")
        if not names:
            return []
        from crawler.exports.output import Output  # with every format, which a crawl may not need

        return [
            Output(name, table, self.shared) if targets.is_database(name) else Output(name)
            for name in names
        ]


def _line(one: Written) -> str:
    where = one.target if one.table is None else f"the table {one.table} in {one.target}"
    return f"Wrote {count(one.records, 'record')} to {where}."


def _as_one(errors: list[CrawlerError]) -> CrawlerError:
    gravest, *others = sorted(errors, key=lambda error: -error.exit_code)
    for error in others:
        for line in [f"crawl: {presentable(str(error))}", *getattr(error, "__notes__", ())]:
            gravest.add_note(line)
    return gravest
