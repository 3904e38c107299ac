"""The source files on which a result depends, found without importing them."""

import ast
import hashlib
import io
import tokenize
from collections.abc import Iterable, Iterator
from importlib.util import decode_source
from pathlib import Path

from .errors import InputError

_PACKAGE = Path(__file__).resolve().parent.parent


def own_files() -> dict[str, Path]:
    """`spec/`, and `runtime/` without `control/`, by name."""
    files = (path for part in ("spec", "runtime") for path in (_PACKAGE / part).rglob("[!.]*.py"))
    named = {f"studyctl/{path.relative_to(_PACKAGE).as_posix()}": path for path in sorted(files)}
    return {name: path for name, path in named.items() if "/runtime/control/" not in name}


def user_files(modules: Iterable[str], base: Path) -> dict[str, Path]:
    """The files under `base` that importing these modules reaches, by name."""
    found: dict[str, Path] = {}
    waiting = [tuple(module.split(".")) for module in modules]
    while waiting:
        module = waiting.pop()
        for depth in range(1, len(module) + 1):
            stem = "/".join(module[:depth])
            for name in (f"{stem}/__init__.py", f"{stem}.py"):
                if name not in found and (base / name).is_file():
                    found[name] = base / name
                    waiting += _imports(base / name, package=tuple(name.split("/")[:-1]))
    return dict(sorted(found.items()))


def _imports(path: Path, package: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    try:
        tree = ast.parse(path.read_bytes())
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{path} is not valid Python: {error}") from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (tuple(alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = package[: len(package) + 1 - node.level] if node.level else ()
            module = (*parent, *node.module.split(".")) if node.module else parent
            yield from ((*module, alias.name) for alias in node.names)


def source_digest(path: Path) -> str:
    """A digest that ignores comments, blank lines and the kind of line ending."""
    try:
        text = decode_source(path.read_bytes())
        tokens = list(tokenize.generate_tokens(io.StringIO(text).readline))
    except (SyntaxError, ValueError, tokenize.TokenError) as error:
        raise InputError(f"{path} is not valid Python: {error}") from None
    lines = dict(enumerate(text.split("\n"), start=1))
    for token in tokens:
        row, column = token.start
        if token.type in (tokenize.COMMENT, tokenize.NL, tokenize.NEWLINE) and row in lines:
            lines[row] = lines[row][:column].rstrip()
            if not lines[row]:
                del lines[row]
    return hashlib.sha256("\n".join(lines.values()).rstrip().encode()).hexdigest()[:16]
