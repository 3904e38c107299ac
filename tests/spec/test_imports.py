"""Which modules may import which, read from the source so that no import is too late to count."""

import ast
from functools import cache
from graphlib import TopologicalSorter
from importlib.util import resolve_name

import pytest
from studyctl.spec.records.sources import module_name
from support.spec import ROOT

FILES = {
    module_name(f"studyctl/{path.relative_to(ROOT)}"): path
    for folder in ("spec", "runtime", "reporting", "cli")
    for path in (ROOT / folder).rglob("*.py")
}


@cache
def imports(module):
    """Including those in functions and under TYPE_CHECKING."""
    path, found = FILES[module], set()
    package = module if path.stem == "__init__" else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            names = (f"{source}.{alias.name}" for alias in node.names)
            found |= {name if name in FILES or source == "studyctl" else source for name in names}
    return found


def within(name, *packages):
    return f"{name}.".startswith(tuple(f"{package}." for package in packages))


def test_spec_has_no_import_cycle():
    graph = {name: imports(name) for name in FILES if within(name, "studyctl.spec")}
    order = list(TopologicalSorter(graph).static_order())  # raises CycleError, naming the cycle
    assert order.index("studyctl.spec.kinds.kind") < order.index("studyctl.spec.study")


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [
        ("spec", ["studyctl.runtime", "studyctl.reporting", "studyctl.cli", "jax", "torch"]),
        ("runtime", ["studyctl.reporting", "studyctl.cli"]),
        ("reporting", ["studyctl.runtime", "studyctl.cli", "jax", "torch"]),
    ],
)
def test_data_moves_one_way(folder, forbidden):
    modules = [name for name in FILES if within(name, f"studyctl.{folder}")]
    assert modules
    assert [(m, used) for m in modules for used in imports(m) if within(used, *forbidden)] == []
