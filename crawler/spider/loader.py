"""Finding a job's class by its name or its file."""

import importlib.util
import inspect
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from crawler.errors import UsageError, explain
from crawler.spider.jobs import Job, name_of

FOLDER = Path("spiders")

_LOOSE = "crawler_jobs"  # the package of files that are in none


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
    for folder in (FOLDER, examples()):
        if cls := _search(folder, target):
            return cls
    surveyed = [*survey(FOLDER), *survey(examples())]
    known = sorted({name_of(found) for _, found in surveyed if isinstance(found, type)})
    broken = [str(path) for path, found in surveyed if not isinstance(found, type)]
    note = f" ({', '.join(broken)} could not be loaded; see `crawl list`)" if broken else ""
    raise UsageError(f"unknown spider '{target}'; the known ones are: {', '.join(known)}{note}")


def _search(folder: Path, name: str) -> type[Job] | None:
    """Imports the files that mention the name, and the rest only if it is in none of those."""
    spellings = (f'"{name}"'.encode(), f"'{name}'".encode())
    every = files(folder)
    likely = [p for p in every if p.stem == name or any(s in p.read_bytes() for s in spellings)]
    for paths in (likely, [path for path in every if path not in likely]):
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
    return _survey(files(folder))


def _survey(paths: list[Path]) -> Iterator[tuple[Path, type[Job] | UsageError]]:
    for path in paths:
        try:
            yield from ((path, cls) for cls in jobs_in(path))
        except UsageError as error:
            yield path, error


def files(folder: Path) -> list[Path]:
    paths = (path for path in folder.rglob("*.py") if path.is_file())
    return sorted(path for path in paths if not path.name.startswith((".", "_")))


def examples() -> Path:
    """Beside the package: `spiders/` in a checkout, `crawler_examples/` once installed."""
    root = Path(__file__).parents[2]
    return root / ("spiders" if (root / "pyproject.toml").exists() else "crawler_examples")


def _module_name(path: Path) -> str:
    """Makes the file's neighbours importable. It has its real name if that finds its package."""
    top = next((folder for folder in path.parents if folder.name == FOLDER.name), path.parent)
    while (top.parent / "__init__.py").is_file() and top != top.parent:
        top = top.parent
    is_package = top.name == FOLDER.name or (top / "__init__.py").is_file()
    roots = [Path.cwd(), top.parent] if is_package else [Path.cwd()]
    # Last on the path, so that a spider called `json.py` hides nothing.
    sys.path += [p for p in dict.fromkeys(map(str, [*roots, path.parent])) if p not in sys.path]
    for root in sorted(filter(path.is_relative_to, roots)):
        *package, stem = path.relative_to(root).with_suffix("").parts
        if package and not any("." in part for part in (*package, stem)):
            spec = importlib.util.find_spec(package[0])
            if spec and str(root / package[0]) in (spec.submodule_search_locations or ()):
                return ".".join([*package, stem])
    loose = sys.modules.setdefault(_LOOSE, ModuleType(_LOOSE))
    loose.__path__ = [str(path.parent), *getattr(loose, "__path__", ())]
    return f"{_LOOSE}.{path.stem.replace('.', '_')}"


def jobs_in(path: Path) -> list[type[Job]]:
    if not path.is_file():
        raise UsageError(f"there is no file {path}")
    name = _module_name(path.resolve())
    try:
        importlib.import_module(name.rpartition(".")[0])  # first, since it may import this file
    except (Exception, SystemExit) as error:
        raise UsageError(f"cannot load the package of {path}:\n{explain(error)[1]}") from None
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
