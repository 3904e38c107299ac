"""Which of a folder's results count, where the plan itself depends on results."""

from collections.abc import Iterable
from dataclasses import replace

from ..spec.planning.adaptive.choice import Scores, Search, searches
from ..spec.planning.adaptive.waves import Waves
from ..spec.profile import Profile
from ..spec.records import StudyFolder
from .judging import Judge

UNSUPPORTED = "It ran with settings that the tuning results, as they are now, do not choose."


def reviewed(folder: StudyFolder) -> StudyFolder:
    """The folder as a run that started one profile at a time, and none in vain, would leave it.

    A profile beyond the seeds that settled its comparisons is not needed, even if it has run. One
    whose tuning is no longer complete, or now favours another point, is pending.
    """
    study = folder.study
    unsupported = {
        name
        for name, search in tuning_of(folder).items()
        if search.best is None or search.best.name != study.choices.get(name)
    }
    if unsupported:
        states = {
            profile.id: replace(state, status="pending", outcome=None, reason=UNSUPPORTED)
            for profile in study.profiles
            if profile.arm_name in unsupported and (state := folder.states[profile.id]).outcome
        }
        folder = replace(folder, states=folder.states | states)
    if not study.stops_early:
        return folder
    failed = {item: None for item, state in folder.states.items() if state.status == "failed"}
    return folder.without(Waves(study, {**failed, **_scores(folder, study.profiles)}).not_needed())


def tuning_of(folder: StudyFolder) -> dict[str, Search]:
    """The search of each tuned arm, by the arm's name."""
    study = folder.study
    return searches(study, _scores(folder, study.tuning_runs)) if study.tuning_runs else {}


def _scores(folder: StudyFolder, profiles: Iterable[Profile]) -> Scores:
    score = Judge(folder.study).score
    return {p.id: score(p, outcome) for p in profiles if (outcome := folder.states[p.id].outcome)}
