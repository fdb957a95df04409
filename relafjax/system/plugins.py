"""Configs, dataset builders and sweeps are Python files: ours are found by name, a user's by path."""

import functools
import importlib.util
import sys
from pathlib import Path
from types import ModuleType

from relafjax.errors import UserError, unknown
from relafjax.system import storage

FOLDERS = {"config": "configs", "dataset": "data_prep", "sweep": "experiments/tables"}


def folder(kind: str) -> Path:
    """Inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).parent.parent
    root = package / "shipped" if (package / "shipped").is_dir() else package.parent
    return root / FOLDERS[kind]


def names(kind: str) -> list[str]:
    return sorted(path.stem for path in folder(kind).glob("[!_]*.py"))


def load(kind: str, name: str) -> ModuleType:
    if not name.endswith(".py"):
        if name not in names(kind):
            raise unknown(kind, name, names(kind))
        return _run(folder(kind) / f"{name}.py")
    path = Path(name).expanduser()
    if not path.is_file():
        shipped = path.parent.as_posix() == FOLDERS[kind] and path.stem in names(kind)
        if not shipped:
            raise UserError(f"There is no {kind} file {path}. The built-in ones are: {', '.join(names(kind))}.")
        path = folder(kind) / path.name
    return _run(path.resolve())


@functools.cache
def _run(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"relafjax_plugin_{storage.digest(str(path))}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
