"""From a manifest file to a validated study."""

import re
from dataclasses import replace
from os import PathLike
from os.path import expanduser
from pathlib import Path

from .errors import suggest
from .inputs import file_digest
from .kinds import DEFAULT_KIND, KINDS, kind_names
from .parsing.document import Node, read_document
from .parsing.findings import Findings, Position
from .parsing.reading import read_model
from .parsing.variables import PathText
from .phrases import quoted
from .planning.arms import resolve_arms
from .planning.blocks import cross_blocks
from .planning.contrasts import plan_contrasts
from .planning.rules import check_execution, check_names, check_statistics
from .settings import Model
from .study import Study

# With an invalid value in one of these, a plan would only show errors that follow from it.
PLAN_KEYS = ("blocks", "cases", "task", "tasks", "learner", "learners", "variants")
CONTRAST_KEYS = ("control", "contrasts", "arm", "against", "variant")


def load_study(path: str | PathLike[str]) -> Study:
    """Read and check a manifest. Raises InputError with every error found. Runs no user code."""
    path = Path(path)
    findings = Findings(str(path))
    root = read_document(path, findings)
    kind = KINDS[_kind_name(root, findings)]
    manifest = read_model(root, kind.manifest, findings, kind.refused_keys)
    check_names(manifest, findings)
    check_execution(manifest, kind, findings)
    kind.check_tasks(manifest, findings)
    if findings.doubts(PLAN_KEYS):
        findings.stop()

    errors_before = len(findings.errors)
    cells = cross_blocks(manifest, findings)
    complete = len(findings.errors) == errors_before and not findings.doubts(["seeds", "count"])
    arms = resolve_arms(manifest, kind, cells, findings, complete=complete)
    complete = complete and not findings.doubts(CONTRAST_KEYS)
    contrasts = []
    if not findings.doubts(CONTRAST_KEYS):
        contrasts = plan_contrasts(manifest, arms, findings, complete=complete)

    name, output = _name_and_output(path, manifest.name, manifest.output)
    base = path.resolve().parent
    study = Study(name, manifest.kind, output, base, manifest, tuple(arms), tuple(contrasts))
    check_statistics(study, findings, complete=complete)
    kind.check_plan(manifest, arms, base, findings, complete)
    if findings.errors:
        findings.stop()
    warnings, name = tuple(dict.fromkeys(findings.warnings)), path.resolve().name
    return replace(study, warnings=warnings, file_name=name, file_digest=file_digest(path))


def output_of(path: Path) -> Path:
    """A manifest's output folder, which can be found even while the rest is being edited."""
    findings = Findings(str(path))
    entries = _entries(read_document(path, findings), findings)
    wanted = {key: entry for key, entry in entries.items() if key in Destination.model_fields}
    destination = read_model(Node(wanted, Position(1, 1)), Destination, findings)
    if findings.replaced:
        findings.stop()
    return _name_and_output(path, destination.name, destination.output)[1]


class Destination(Model):
    """The keys of a manifest that decide its output folder."""

    name: str | None = None
    output: PathText | None = None


def _name_and_output(path: Path, name: str | None, output: str | None) -> tuple[str, Path]:
    name = name or re.sub(r"[^A-Za-z0-9_]+", "-", path.stem).strip("-")[:64] or "study"
    return name, Path(expanduser(output or f"exports/{name}"))  # noqa: PTH111 (this never raises)


def _entries(root: Node, findings: Findings) -> dict[str, tuple[Position, Node]]:
    if not isinstance(root.content, dict):
        fix = "`studyctl init temporal` writes a first study."
        findings.error((), "a manifest is a mapping with keys such as seeds and tasks", fix)
        findings.stop()
    return root.content


def _kind_name(root: Node, findings: Findings) -> str:
    _, node = _entries(root, findings).get("kind", (None, None))
    if node is None or not isinstance(node.content, str):
        return DEFAULT_KIND
    if node.content not in KINDS:
        cause, fix = f"unknown kind {quoted(node.content)}", suggest(node.content, kind_names())
        findings.error(("kind",), cause, fix, at=node.position)
        findings.stop()
    return node.content
