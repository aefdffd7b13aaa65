"""Finds the supervisor or orchestrator that TARGET names."""

import importlib
import importlib.util
import sys
import traceback
from functools import reduce
from pathlib import Path
from types import ModuleType

from warlock_graph.cli.terminal import Mistake
from warlock_graph.errors import explain
from warlock_graph.orchestrator import Orchestrator
from warlock_graph.supervisor import Supervisor

Target = Supervisor | Orchestrator


def load(target: str) -> Target:
    where, _, name = target.rpartition(":")
    if not where or not all(part.isidentifier() for part in name.split(".")):
        raise Mistake(f"TARGET is module:name or path.py:name, such as app.py:support, and {target!r} is neither.")
    module = _imported(where)
    try:
        found: object = reduce(getattr, name.split("."), module)
    except AttributeError:
        raise Mistake(f"{where} has no {name!r}. {_on_offer(module)}") from None
    if not isinstance(found, Supervisor | Orchestrator):
        kind = type(found).__name__
        raise Mistake(f"{target} is a {kind}, not a Supervisor or an Orchestrator. {_on_offer(module)}")
    return found


def with_sessions(found: Target) -> Orchestrator:
    if not isinstance(found, Orchestrator):
        raise Mistake(f"{found.name!r} is a Supervisor, which keeps no sessions. Make it an Orchestrator.")
    return found


def _imported(where: str) -> ModuleType:
    is_file = where.endswith(".py") or "/" in where or "\\" in where
    if is_file and not Path(where).expanduser().is_file():
        raise Mistake(f"There is no file {where}. Paths start from the current folder, {Path.cwd()}.")
    _search_first(Path.cwd())
    try:
        return _from_file(Path(where).expanduser().resolve()) if is_file else importlib.import_module(where)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{where}.".startswith(f"{error.name}."):
            raise Mistake(f"There is no module {where!r}, in the current folder or installed.") from error
        raise Mistake(f"Importing {where} failed{_place(error)}: {explain(error)}") from error


def _from_file(path: Path) -> ModuleType:
    """Imported under its real name where it has one, so that its relative imports and its siblings work."""
    root = next((folder for folder in path.parents if not (folder / "__init__.py").exists()), path.parent)
    parts = path.relative_to(root).with_suffix("").parts
    name = ".".join(parts).removesuffix(".__init__")
    _search_first(root)
    if path.parent != root:
        sys.path.append(str(path.parent))  # As a script it would see its siblings; last, so that they hide nothing.
    if all(part.isidentifier() for part in parts) and _file_of(name) == path:
        return importlib.import_module(name)
    spec = importlib.util.spec_from_file_location("_warlock_target", path)
    if spec is None or spec.loader is None:
        raise ImportError("it is not a .py file")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _file_of(name: str) -> Path | None:
    try:
        spec = importlib.util.find_spec(name)
    except (ModuleNotFoundError, ValueError):
        return None
    return Path(spec.origin).resolve() if spec and spec.origin else None


def _search_first(folder: Path) -> None:
    if sys.path[:1] != [str(folder)]:
        sys.path.insert(0, str(folder))


def _place(error: BaseException) -> str:
    """The last line of the user's own code on the way to the error. A syntax error's text has its own."""
    libraries = (sys.prefix, sys.base_prefix, str(Path(__file__).parents[1]))
    own = [frame for frame in traceback.extract_tb(error.__traceback__) if not _is_in(frame.filename, libraries)]
    return f" at {Path(own[-1].filename).name}, line {own[-1].lineno}" if own else ""


def _is_in(filename: str, folders: tuple[str, ...]) -> bool:
    return filename.startswith("<") or any(Path(filename).is_relative_to(folder) for folder in folders)


def _on_offer(module: ModuleType) -> str:
    names = [name for name, value in vars(module).items() if isinstance(value, Supervisor | Orchestrator)]
    return f"Use one of: {', '.join(names)}." if names else "Define one at the top level of the module."
