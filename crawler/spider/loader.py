"""Finding a job's class by its name or its file."""

import contextlib
import importlib.util
import inspect
import sys
from collections.abc import Iterator
from pathlib import Path

from crawler.errors import UsageError, explain
from crawler.spider.jobs import Job, name_of

FOLDER = Path("spiders")


def is_path(target: str) -> bool:
    return target.endswith(".py")


def load(target: str) -> type[Job]:
    if is_path(target):
        found = jobs_in(Path(target))
        found = [cls for cls in found if "name" in vars(cls)] or found
        if len(found) != 1:
            names = ", ".join(map(name_of, found)) or "none"
            raise UsageError(f"{target} must hold one Spider or Batch; it has: {names}")
        return found[0]
    for folder in (FOLDER, _examples()):
        if cls := _search(folder, target):
            return cls
    surveyed = [*survey(FOLDER), *survey(_examples())]
    known = sorted({name_of(found) for _, found in surveyed if isinstance(found, type)})
    broken = [str(path) for path, found in surveyed if not isinstance(found, type)]
    note = f" ({', '.join(broken)} could not be loaded; see `crawl list`)" if broken else ""
    raise UsageError(f"unknown spider '{target}'; the known ones are: {', '.join(known)}{note}")


def _search(folder: Path, name: str) -> type[Job] | None:
    """Imports the files that mention the name, and the rest only if it is in none of those."""
    spellings = (f'"{name}"'.encode(), f"'{name}'".encode())
    files = _files(folder)
    likely = [p for p in files if p.stem == name or any(s in p.read_bytes() for s in spellings)]
    for paths in (likely, [path for path in files if path not in likely]):
        results = [*_survey(paths)]
        matches = [(p, cls) for p, cls in results if isinstance(cls, type) and name_of(cls) == name]
        matches = [(p, cls) for p, cls in matches if "name" in vars(cls)] or matches
        if len(matches) > 1:
            raise UsageError(f"two jobs are named '{name}': in {matches[0][0]} and {matches[1][0]}")
        if matches:
            return matches[0][1]
        for _, error in results:
            if paths is likely and isinstance(error, UsageError):
                raise error
    return None


def survey(folder: Path) -> Iterator[tuple[Path, type[Job] | UsageError]]:
    """Every job in the folder, and the error of each file that cannot be loaded."""
    return _survey(_files(folder))


def _survey(paths: list[Path]) -> Iterator[tuple[Path, type[Job] | UsageError]]:
    for path in paths:
        try:
            yield from ((path, cls) for cls in jobs_in(path))
        except UsageError as error:
            yield path, error


def _files(folder: Path) -> list[Path]:
    paths = (path for path in folder.rglob("*.py") if path.is_file())
    return sorted(path for path in paths if not path.name.startswith((".", "_")))


def _examples() -> Path:
    """Beside the package: `spiders/` in a checkout, `crawler_examples/` once installed."""
    root = Path(__file__).parents[2]
    return root / ("spiders" if (root / "pyproject.toml").exists() else "crawler_examples")


def jobs_in(path: Path) -> list[type[Job]]:
    if not path.is_file():
        raise UsageError(f"there is no file {path}")
    # Last on the path, so that a spider called `json.py` hides nothing.
    sys.path += [p for p in (str(Path.cwd()), str(path.parent.resolve())) if p not in sys.path]
    name = f"crawler_jobs.{path.stem}"
    with contextlib.suppress(ValueError):
        if (parts := path.resolve().relative_to(Path.cwd()).with_suffix("").parts)[1:]:
            name = ".".join(parts)  # its real name, so that relative imports work
    module = sys.modules.get(name)
    if module is None or module.__file__ != str(path.resolve()):
        spec = importlib.util.spec_from_file_location(name, path.resolve())
        assert spec
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            # Cached bytecode would miss an edit of the same size within the same second.
            exec(
                compile(path.read_bytes(), path.resolve(), "exec", dont_inherit=True), vars(module)
            )
        except (Exception, SystemExit) as error:
            del sys.modules[name]
            raise UsageError(f"cannot load {path}:\n{explain(error)[1]}") from None
    classes = (cls for _, cls in inspect.getmembers(module, inspect.isclass))
    return [*{cls: None for cls in classes if issubclass(cls, Job) and cls.__module__ == name}]
