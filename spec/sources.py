"""The source files on which a result depends, found without importing them."""

import ast
import hashlib
import io
import sys
import tokenize
from collections.abc import Iterable, Iterator
from importlib.util import decode_source, find_spec
from pathlib import Path

from .errors import InputError

_PACKAGE = Path(__file__).resolve().parent.parent
_INSTALLED = {"site-packages", "dist-packages"}
_APART = ("runtime/control/", "runtime/verify/", "spec/verification.py")


def own_files() -> dict[str, Path]:
    """`spec/` and `runtime/` by name, without the parts that decide no result."""
    files = (path for part in ("spec", "runtime") for path in (_PACKAGE / part).rglob("[!.]*.py"))
    named = {path.relative_to(_PACKAGE).as_posix(): path for path in sorted(files)}
    return {f"studyctl/{name}": path for name, path in named.items() if not name.startswith(_APART)}


def own_digest() -> str:
    """Equal for two installations that would give a profile the same source digest."""
    digests = {name: source_digest(path) for name, path in own_files().items()}
    return hashlib.sha256(repr(digests).encode()).hexdigest()


def user_files(modules: Iterable[str], base: Path) -> dict[str, Path]:
    """The files that importing these modules reaches, by name, without installed packages."""
    found: dict[str, Path] = {}
    waiting = [tuple(module.split(".")) for module in modules]
    while waiting:
        module = waiting.pop()
        for home in _homes(module[0], base):
            for depth in range(1, len(module) + 1):
                for ending in ("/__init__.py", ".py"):
                    name = "/".join(module[:depth]) + ending
                    path = Path(f"{home.joinpath(*module[1:depth])}{ending}")
                    if name not in found and path.is_file():
                        found[name] = path
                        waiting += _imports(path, package=tuple(name.split("/")[:-1]))
    return dict(sorted(found.items()))


def _homes(top: str, base: Path) -> list[Path]:
    """Where a top-level module or package may lie, without `.py`. `base` leads the path."""
    homes = [base / top]
    is_in_base = (base / f"{top}.py").is_file() or (base / top / "__init__.py").is_file()
    if is_in_base or top in ("studyctl", "__main__", *sys.stdlib_module_names):
        return homes
    spec = find_spec(top)  # imports nothing, as the name has no dot
    if spec and spec.submodule_search_locations:
        homes += map(Path, spec.submodule_search_locations)
    elif spec and spec.origin:
        homes.append(Path(spec.origin).with_suffix(""))
    return [homes[0], *(home for home in homes[1:] if _INSTALLED.isdisjoint(home.parts))]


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
