"""Tests the models behind guarantees and exact figures, and withdraws what play contradicts."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ....spec.kinds.safety.settings import SafetySettings
from ....spec.kinds.safety.tallies import (
    ERROR_RATE,
    FIXES,
    GRAPHS,
    SHARES,
    Check,
    Tally,
    furthest_off,
    graph_checks,
)
from ....spec.phrases import counted, joined, shortened
from ...formats.elements import Claim
from ...results import ArmResults, TaskResults

PHASES = ("training", "evaluation")
EXACT_FIGURES = ("return", "risk", "optimum")
WITHDRAWN = "The measurements contradict the model on which they would rest."
SINGLE_PRECISION = 1e-5  # the share of a risk by which a policy's float32 outputs may move it
APPROXIMATION = 0.01  # by which an approximate risk may be off without contradicting anything

# A mismatch with one of the last two concerns its arm alone.
_MODELS = GRAPHS | {
    "opponents": "what the shield assumes of the others",
    "approximation": "the approximate risk",
}
# A shield cannot go on after what its graph rules out. These are from its errors.
_STOPS = (
    "which transitions does not list",
    "which is no start of the exact graph",
    "where the graph ends it",
    "differs from the graph's",
)
_MAX_QUOTED = 2  # mismatches in one sentence


class Mismatch(NamedTuple):
    """A failed check, in phrases."""

    model: str
    scope: str  # the seed or seeds
    text: str
    furthest: str | None = None  # the single transition that is furthest off, if that says more


def checks(settings: SafetySettings, outcome: dict[str, Any]) -> Iterator[Check]:
    """Every comparison that an outcome allows. The first release's allow none of transitions."""
    recorded = outcome.get("model", {})
    for name, record in recorded.get("graphs", {}).items():
        yield from graph_checks(name, record)
    if settings.shield.enabled:
        yield from _budget_checks(
            settings, recorded.get("certified") or _old_counts(settings, outcome)
        )
    exact, episodes = outcome["exact"] or {}, outcome["episodes"]
    if (risk := exact.get("risk")) is not None:
        is_approximate = exact.get("approximate")
        slack = APPROXIMATION if is_approximate else risk * SINGLE_PRECISION
        bounds = (episodes * min(max(each, 0), 1) for each in (risk - slack, risk + slack))
        tally = Tally(episodes, outcome["agents"][settings.focal]["violations"], *bounds)
        # The risk itself stays out of this, since it is no longer to be shown.
        wording = (
            "{observed:,} of {trials:,} {event} had a violation, which the computed risk does not "
            "explain"
        )
        model = "approximation" if is_approximate else "declared"
        yield Check(model, "evaluation episodes", tally, SHARES["risk"], wording=wording)


def _budget_checks(settings: SafetySettings, certified: dict[str, Any]) -> Iterator[Check]:
    shield = settings.shield
    plays_uniformly = settings.others == "uniform" and shield.opponents in ("uniform", "live")
    model = (
        _graph_of(settings) if shield.opponents == "worst_case" or plays_uniformly else "opponents"
    )
    bound = min(1.0, (settings.limit or 0) + shield.excess)
    wording = "{event} had {observed:,} violations, where the budget allows {expected} on average"
    tallies = {
        phase: Tally(each["episodes"], each["violations"], 0, each["episodes"] * bound)
        for phase, each in certified.items()
    }
    for event, tally in ({joined(PHASES): Tally.total(tallies.values())} | tallies).items():
        yield Check(model, event, tally, SHARES["budget"], wording=wording)


def _old_counts(settings: SafetySettings, outcome: dict[str, Any]) -> dict[str, Any]:
    """From the first release's totals. Every uncertified episode is taken to be a violation."""
    totals = {
        "training": (
            outcome["training"]["episodes"] + settings.training.num_envs,
            outcome["training"]["violations"],
        ),
        "evaluation": (outcome["episodes"], outcome["agents"][settings.focal]["violations"]),
    }
    lapses = {phase: outcome["shield"][phase]["uncertified"] for phase in PHASES}
    return {
        phase: {"episodes": episodes - lapses[phase], "violations": max(0, count - lapses[phase])}
        for phase, (episodes, count) in totals.items()
    }


def _graph_of(settings: SafetySettings) -> str:
    return "learned" if settings.learns_graph else "declared"


def model_fields(settings: SafetySettings, outcome: dict[str, Any]) -> dict[str, Any] | None:
    """A profile's `model` in summary.json, before `cross_check`. None if nothing rests on one."""
    graphs = outcome.get("model", {}).get("graphs", {}).values()
    if not [*checks(settings, outcome)] and (outcome["exact"] or {}).get("optimum") is None:
        return None
    steps = max((record["steps"] for record in graphs), default=None)
    return {"error_rate": ERROR_RATE, "steps_compared": steps, "contradicted": False}


def cross_check(task: TaskResults) -> list[str]:
    """Takes out of the task's judgements all that rests on a contradicted model, and says why."""
    by_model: dict[str, list[tuple[ArmResults, Mismatch]]] = defaultdict(list)
    screened, error_rate = _screening(task), ERROR_RATE
    if screened:  # the deep check's very test, which has one graph's share of the error rate
        error_rate *= 1 - sum(SHARES[name] for name in ("costs", "bands", "transitions"))
    for arm in task.arms.values():
        # Arms share their seeds, and so their luck. Only an arm's own seeds can be pooled.
        outcomes = {seed: arm.outcome_of(seed) for seed in arm.judgements}
        tested = mismatches(arm.settings, outcomes, len(arm.by_seed), error_rate / len(task.arms))
        for each in (*_stops(arm), *tested):
            by_model[each.model].append((arm, each))
    if screened and "declared" not in by_model:
        arm, tested = screened
        if failed := next((check for check in tested if check.fails(ERROR_RATE)), None):
            by_model["declared"].append((arm, Mismatch("declared", "random play", failed.text)))
    sentences = []
    for model, found in by_model.items():
        arms = task.arms if model in GRAPHS else {arm.id: arm for arm, _ in found}
        withdrawn: dict[str, list[str]] = defaultdict(list)
        for arm in arms.values():
            if lost := _withdraw(arm, model):
                withdrawn[lost].append(arm.label)
        sentences.append(_sentence(task.name, model, found, withdrawn))
    return sentences


def _screening(task: TaskResults) -> tuple[ArmResults, list[Check]] | None:
    """The checks of the trial play that all of a task's profiles record alike, if they do."""
    for arm in task.arms.values():
        for seed in arm.judgements:
            if record := arm.outcome_of(seed).get("model", {}).get("screening"):
                return arm, [*graph_checks("declared", record)]
    return None


def _stops(arm: ArmResults) -> Iterator[Mismatch]:
    for seed, result in arm.by_seed.items():
        reason = result.state.reason or ""
        if result.state.status == "failed" and any(words in reason for words in _STOPS):
            text = shortened(reason.partition("\n")[0], 400).rstrip(".")
            yield Mismatch(_graph_of(arm.settings), f"seed {seed}", f"the run stopped: {text}")


def mismatches(
    settings: SafetySettings, outcomes: Mapping[int, Any], planned: int, error_rate: float
) -> Iterator[Mismatch]:
    """Tests an arm's outcomes, which are by seed, out of so many `planned` seeds.

    Half of the error rate goes to the seeds together, and half to each of them alone.
    """
    own = {seed: [*checks(settings, outcome)] for seed, outcome in outcomes.items()}
    scopes, found = [], set()
    if planned > 1:
        error_rate /= 2
        every = [check for each in own.values() for check in each]
        scopes.append((f"over {counted(len(own), 'seed')}", _pooled(every), every, error_rate))
    scopes += [(f"seed {seed}", each, each, error_rate / planned) for seed, each in own.items()]
    for scope, tested, parts, rate in scopes:
        for check in tested:
            # One mismatch of each sort is enough: of frequencies, of the budget, and so on.
            sort = check.model, check.tally.high > 0 and check.wording
            if sort not in found and check.fails(rate):
                found.add(sort)
                furthest = furthest_off(each for each in parts if each.model == check.model)
                is_telling = check.poolable and furthest and furthest.tally.evidence > 0
                where = furthest.text if furthest and is_telling else None
                yield Mismatch(check.model, scope, check.text, where)


def _pooled(of_seeds: Sequence[Check]) -> list[Check]:
    alike: dict[tuple[str, str], list[Check]] = defaultdict(list)
    for check in of_seeds:
        if check.poolable:
            alike[check.model, check.event].append(check)
    return [
        each[0]._replace(tally=Tally.total(check.tally for check in each))
        for each in alike.values()
    ]


def _withdraw(arm: ArmResults, model: str) -> str:
    """Removes what rests on the model. Returns what the arm is left without, or no text.

    A learned graph owes nothing to the declared transitions. Every model needs the Markov state
    that a contradicted learned graph puts in doubt.
    """
    settings, lost = arm.settings, set()
    loses_guarantee = settings.shield.enabled and (model != "declared" or not settings.learns_graph)
    for judgement in arm.judgements.values():
        fields = judgement.fields
        if loses_guarantee and not fields["shield"]["contradicted"]:
            fields["shield"] |= {"bound": None, "assumption": None, "contradicted": True}
            fields["model"]["contradicted"] = True
            lost.add("guarantee")
        if any(fields["exact"][key] is not None for key in EXACT_FIGURES):
            fields["exact"] |= dict.fromkeys((*EXACT_FIGURES, "verdict"))
            fields["exact"] |= {"approximate": False, "reason": WITHDRAWN}
            fields["model"]["contradicted"] = True
            lost.add("exact figure")
    return " or ".join(sorted(lost, reverse=True))


def _sentence(
    task: str,
    model: str,
    found: Sequence[tuple[ArmResults, Mismatch]],
    withdrawn: Mapping[str, list[str]],
) -> Claim:
    is_shields = any(
        arm.settings.shield.enabled and model in ("opponents", _graph_of(arm.settings))
        for arm, _ in found
    )
    quoted = found[:_MAX_QUOTED]
    parts = [f"For {arm.label} ({each.scope}), {each.text}." for arm, each in quoted]
    if furthest := next((each.furthest for _, each in found if each.furthest), None):
        parts.append(f"Furthest off in one seed, {furthest}.")
    shown = {arm.label for arm, _ in quoted}
    if rest := joined(arm.label for arm, _ in found if arm.label not in shown):
        parts.append(f"There is a mismatch for {rest} too.")
    parts.append(f"The tests' error rate is {ERROR_RATE:g}.")
    parts += [f"No {lost} is shown for {joined(names)}." for lost, names in withdrawn.items()]
    if withdrawn:
        parts.append("Sampled verdicts rest on no model.")
    whose = "the shield's model" if is_shields else "the model"
    return Claim(
        f"On {task}, the measurements contradict {whose}: {_MODELS[model]}.",
        " ".join([*parts, *filter(None, [FIXES.get(model)])]),
    )
