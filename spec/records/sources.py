"""Digests of Python source that ignore how it is written, and where a module's source lies."""

import ast
import hashlib
import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from ..inputs import file_digest

PACKAGE = Path(__file__).resolve().parents[2]

# These schedule work, keep records or turn a manifest into settings, which have their own digests.
# Each pattern covers the modules that it matches, and those within them.
_DECIDE_NO_RESULT = (
    *("cli", "reporting", "manifests", "schemas"),
    *("runtime.control", "runtime.verify", "runtime.heartbeat", "runtime.replay", "runtime.saved"),
    *("spec.parsing", "spec.planning", "spec.records", "spec.digests", "spec.errors"),
    *("spec.execution", "spec.files", "spec.loading", "spec.manifest", "spec.phrases"),
    *("spec.study", "spec.kinds.common", "spec.kinds.kind", "spec.kinds.parts"),
    *(f"spec.kinds.*.{name}" for name in ("kind", "manifest", "rules", "costs", "files", "plan")),
)
_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


def decides_results(module: str) -> bool:
    """Whether a change to this module of studyctl can change what a profile computes."""
    name = module.removeprefix("studyctl.")
    return not any(fnmatchcase(f"{name}.", f"{part}.*") for part in _DECIDE_NO_RESULT)


def own_modules() -> dict[str, Path]:
    """The files of studyctl that can decide a result, by module name."""
    files = (path for part in ("spec", "runtime") for path in (PACKAGE / part).rglob("[!.]*.py"))
    named = {module_name(f"studyctl/{path.relative_to(PACKAGE)}"): path for path in sorted(files)}
    return {name: path for name, path in named.items() if decides_results(name)}


def own_digest() -> str:
    """A digest that two installations of studyctl share if they compute the same results."""
    digests = {name: source_digest(path) for name, path in own_modules().items()}
    return hashlib.sha256(repr(digests).encode()).hexdigest()


def module_name(file: str) -> str:
    """`a/b.py` or `a/b/__init__.py` as `a.b`."""
    return file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def source_digest(path: Path) -> str:
    """A digest that ignores comments, docstrings and layout, in every version of Python."""
    source = path.read_bytes()
    try:
        return _kept_digest(source) if path.is_relative_to(PACKAGE) else _syntax_digest(source)
    except (SyntaxError, ValueError, RecursionError):  # which importing it will explain
        return file_digest(path)


def user_cache() -> Path:
    """The folder in which this user's programs keep what they can compute again."""
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111


def _kept_digest(source: bytes) -> str:
    """The digest, kept under a hash of the bytes, as every run and worker needs studyctl's own."""
    entry = user_cache() / "studyctl/sources" / hashlib.sha256(source).hexdigest()
    if not entry.is_absolute():  # there is no home folder
        return _syntax_digest(source)
    with suppress(OSError):
        if re.fullmatch(b"[0-9a-f]{16}", kept := entry.read_bytes()):  # or it is half written
            return kept.decode()
    digest = _syntax_digest(source)
    with suppress(OSError):
        entry.parent.mkdir(parents=True, exist_ok=True)
        entry.write_text(digest)
    return digest


def _syntax_digest(source: bytes) -> str:
    tree = ast.parse(source)
    tokens: list[str] = []
    waiting: list[Any] = [tree]
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.Constant):
            tokens.append(ascii(node.value))
        elif isinstance(node, ast.AST):
            if isinstance(node, _DOCUMENTED) and ast.get_docstring(node, clean=False) is not None:
                del node.body[0]
            # Later versions of Python add fields, which are empty in code that earlier ones read.
            fields = [name for name in node._fields if getattr(node, name, None) not in (None, [])]
            tokens += (type(node).__name__, *fields)
            waiting += [getattr(node, name) for name in fields]
        elif isinstance(node, list):
            tokens.append(f"[{len(node)}]")
            waiting += node
        else:
            tokens.append(ascii(node))
    return hashlib.sha256(" ".join(tokens).encode()).hexdigest()[:16]


def find_module(name: str, search: Sequence[str] | None = None) -> Path | None:
    """The file that importing a module would load, from `search` or else sys.path. Runs none."""
    spec, folders = None, None if search is None else tuple(search)
    parts = name.split(".")
    if parts[0] == "studyctl":
        home = PACKAGE.joinpath(*parts[1:])
        return next(filter(Path.is_file, (home / "__init__.py", Path(f"{home}.py"))), None)
    for depth, part in enumerate(parts):
        # By its last name alone, since a nested namespace package would import its parent.
        spec = PathFinder.find_spec(part, folders) or (None if depth else _editable(part))
        if spec is None:
            return None
        folders = tuple(spec.submodule_search_locations or ())
    return Path(spec.origin) if spec and spec.origin else None


@cache
def _editable(name: str) -> Any:
    """A top-level module's spec from the other import finders, which editable installs add."""
    finders = (finder for finder in sys.meta_path if finder is not PathFinder)
    return next(filter(None, (finder.find_spec(name, None) for finder in finders)), None)
