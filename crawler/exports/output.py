"""One place to which an export goes."""

from pathlib import Path
from typing import NamedTuple

from crawler import folders
from crawler.errors import Halted, UsageError
from crawler.exports import drafts, files, folder, targets
from crawler.exports.database import syncing
from crawler.exports.targets import STDOUT
from crawler.exports.views import View
from crawler.records.summary import Written
from crawler.store import Outputs, Store
from crawler.text.secrets import redact_address


class Output(NamedTuple):
    target: str
    table: str | None = None
    shared: bool = False

    @property
    def words(self) -> list[str]:
        """As the command takes it."""
        table = [] if self.table is None else ["--table", self.table]
        shared = ["--shared"] if self.shared else []
        return ["-o", self.target, *table, *shared]

    def check(self, job: str, view: View) -> None:
        """Refuse a target that could not be written.

        A database or a bucket that is down is not refused: it may be back by the end of the crawl.
        """
        target = self.target
        if targets.is_database(target):
            url = targets.of_run(target, 0, 0)
            syncing.check(url, job, self._table_name(job, view), shared=self.shared)
            return
        if folders.is_bucket(target):
            folders.at(target)  # first, since other messages would show a key in it
        targets.check_placeholders(target)
        if not targets.is_folder(target):
            files.check_format(target, view)
        elif folders.is_bucket(target):
            raise UsageError(
                f"a folder of Markdown must be on this machine: for {target}, name a file such as "
                "items.jsonl, or write a local folder and copy that"
            )
        elif view.name != "items":
            raise UsageError(f"a folder holds only the current items: for {view.name}, use .jsonl")
        if fixed := targets.fixed_folder(target):
            drafts.check(fixed + "draft")
        elif targets.is_folder(target):
            folder.check(Path(target))
        elif target != STDOUT:
            drafts.check(target)

    def write(self, store: Store, view: View) -> tuple[Written, list[str]]:
        """From one snapshot. Also returns notes for the user."""
        with store.outputs(callback=view.callback) as outputs:
            target = targets.of_run(self.target, outputs.run, outputs.started())
            shown = redact_address(target)
            is_table = targets.is_database(target)
            table = self._table_name(store.name, view) if is_table else None
            try:
                total, notes = self._write(store, outputs, view, target, table)
            except BrokenPipeError:
                raise
            except OSError as error:
                reason = f"cannot write {shown}: {error.strerror}; the items are still stored"
                raise Halted(reason) from None
        return Written(shown, total, table), notes

    def _write(
        self, store: Store, outputs: Outputs, view: View, target: str, table: str | None
    ) -> tuple[int, list[str]]:
        if table is not None:
            source = view.source(store, outputs)
            return syncing.write(source, target, store.name, table, shared=self.shared)
        if targets.fixed_folder(self.target) and not folders.is_bucket(target):
            Path(target).parent.mkdir(parents=True, exist_ok=True)
        if targets.is_folder(target):
            return folder.write(view.source(store, outputs), Path(target), store.name)
        return files.write(store, outputs, view, target)

    def _table_name(self, job: str, view: View) -> str:
        """Each view has a table of its own, so that one never replaces another by default."""
        if self.table is not None:
            return self.table
        words = [job, view.callback, view.name != "items" and view.name]
        return syncing.default_name("_".join(word for word in words if word))
