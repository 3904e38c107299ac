"""Whether a folder is this study's to write in, and what it remembers of the study."""

from ....spec.errors import InputError
from ....spec.files import DamagedFileError, read_lines, write_bytes
from ....spec.phrases import listed, one_line
from ....spec.records import Stored, parse_plan, read_ledger, stored_plan
from ....spec.records.amendments import History
from ....spec.records.location import manifest_of, still_owns
from ....spec.records.paths import RESULT_FILE, StudyPaths
from ....spec.records.results import read_result
from ....spec.study import Study

_ELSEWHERE = "Choose another folder, with `output` in the manifest or with --output."


def open_folder(paths: StudyPaths, study: Study) -> Stored | None:
    """What the folder holds of this study, or None if it is new. Raises if it is another's."""
    if paths.root.exists() and not paths.root.is_dir():
        raise InputError(f"{paths.root} is a file; choose a folder with --output.")
    if not paths.root.exists():
        return None
    has_ledger = any("event" in line for line in read_lines(paths.ledger))
    try:
        plan = stored_plan(paths) if has_ledger or paths.study.exists() else None
    except DamagedFileError:
        plan = None
    if plan:
        stored = parse_plan(paths, plan)
        _check_owner(paths, stored.study, study)
        return stored
    if ran := _items_with_results(paths, has_ledger=has_ledger):
        if ran.isdisjoint(profile.id for profile in study.runs):
            raise InputError(f"{paths.root} holds the results of another study. {_ELSEWHERE}")
        return Stored(study, History.rebuilt(study, ran))
    if not has_ledger:
        _check_empty(paths)
    return None


def create_folder(paths: StudyPaths, *, is_new: bool) -> None:
    paths.root.mkdir(parents=True, exist_ok=True)
    if is_new and not any(paths.root.glob(".git*")):
        write_bytes(paths.root / ".gitignore", b"# Results do not make a worktree dirty.\n*\n")


def _check_empty(paths: StudyPaths) -> None:
    """Raise if the folder holds files, except hidden ones and what a controller leaves."""
    harmless = {paths.lock.name, paths.holder.name, paths.stop_request.name, "lost+found"}
    if paths.lock.exists():
        harmless.add(paths.ledger.name)
    names = sorted(path.name for path in paths.root.glob("[!.]*") if path.name not in harmless)
    if names:
        raise InputError(
            f"{paths.root} holds {one_line(listed(names))}, and is not a study's folder, so a run "
            f"could overwrite what is there. {_ELSEWHERE}"
        )


def _check_owner(paths: StudyPaths, stored: Study, study: Study) -> None:
    holds = f"{paths.root} holds the {stored.kind} study {stored.name!r}"
    if stored.kind != study.kind:
        raise InputError(f"{holds}, and this is a {study.kind} study. {_ELSEWHERE}")
    owner = manifest_of(stored, paths.root)
    if study.file_name is None or (owner and owner.samefile(study.base / study.file_name)):
        return
    if owner and still_owns(owner, stored):
        raise InputError(
            f"{holds} of another manifest, {owner}. {_ELSEWHERE} If this manifest replaces that "
            "one, move that one away first."
        )
    if stored.manifest.tasks.keys().isdisjoint(study.manifest.tasks):
        raise InputError(f"{holds}, which has none of this manifest's tasks. {_ELSEWHERE}")


def _items_with_results(paths: StudyPaths, *, has_ledger: bool) -> set[str]:
    """The items that have a result, or that the ledger knows to have had one."""
    files = (
        file
        for top in ("full", "pilot", "tuning")
        for file in paths.root.glob(f"{top}/*/*/*/*/{RESULT_FILE}")
    )
    items = (file.parent.relative_to(paths.root).as_posix() for file in files)
    remembered = read_ledger(paths).outcomes if has_ledger else ()
    return {*remembered, *(item for item in items if read_result(paths, item))}
