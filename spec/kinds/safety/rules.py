"""Rules for the tasks, learners and shields of a safety study."""

from collections.abc import Mapping

from ...errors import InputError, closest, suggest
from ...parsing.findings import Findings, KeyPath
from ...phrases import quoted
from ...settings import Ippo, is_import_path
from ..common import check_environment, check_training
from .games import SAFETY_GAMES
from .learners import Lagrangian
from .manifest import SafetyManifest
from .settings import BUILT_IN_OTHERS, SafetySettings


def check_tasks(manifest: SafetyManifest, findings: Findings) -> None:
    for name, task in manifest.tasks.items():
        path, env = ("tasks", name), task.env or name
        check_environment(name, task, SAFETY_GAMES, findings)
        if (game := SAFETY_GAMES.get(env)) and task.focal not in game.agents:
            cause = f"the game has no agent {quoted(task.focal)}"
            findings.error((*path, "focal"), cause, suggest(task.focal, game.agents))
        if task.others not in BUILT_IN_OTHERS and not is_import_path(task.others):
            cause = f"{quoted(task.others)} is not learning, uniform or of the form module:function"
            match = closest(task.others, BUILT_IN_OTHERS)
            fix = f"Did you mean '{match}'?" if match else "Write it as in `my_game:opponent`."
            findings.error((*path, "others"), cause, fix)
        if is_import_path(env) and task.limit is None and task.cost_limit is None:
            fix = "Add a violation probability, as in `limit: 0.1`, or a mean `cost_limit`."
            findings.error((*path, "limit"), "the task has no limit", fix, premises=["cost_limit"])


def check_arm(settings: SafetySettings, origins: Mapping[str, KeyPath], findings: Findings) -> None:
    learner = settings.learner
    check_training(settings, origins, findings)
    if isinstance(learner, Lagrangian) and learner.initial_multiplier > learner.max_multiplier:
        cause = f"this exceeds the arm's max_multiplier, {learner.max_multiplier:g}"
        findings.error(origins["learner.initial_multiplier"], cause, "Lower it.")
    if settings.shield.enabled:
        _check_shield(settings, origins, findings)


def require_valid_arm(settings: SafetySettings) -> None:
    """Hold settings that come from no manifest to the same rules."""
    origins: dict[str, KeyPath] = {"env": ("tasks", "this task")}
    for part in ("training", "learner", "shield"):
        keys = type(getattr(settings, part)).model_fields
        origins |= {f"{part}.{key}": (part, key) for key in keys}
    findings = Findings("")
    check_arm(settings, origins, findings)
    if findings.errors:
        raise InputError("\n".join(map(str, findings.errors.values())))


def _check_shield(
    settings: SafetySettings, origins: Mapping[str, KeyPath], findings: Findings
) -> None:
    shield, task, enabled = settings.shield, origins["env"][1], origins["shield.enabled"]
    if type(settings.learner) is not Ippo:
        cause = "shields go with ippo only, and this variant is crossed with another learner"
        findings.error(enabled, cause, "Use blocks to keep it to ippo.")
    if settings.limit is None and settings.cost_limit is not None:
        cause = "a shield's budget is a violation probability, and the task has only a cost_limit"
        findings.error(("tasks", task, "limit"), cause, "Add one, as in `limit: 0.1`.")
    game = SAFETY_GAMES.get(settings.env)
    if game and shield.graph == "exact" and game.states > shield.max_states:
        cause = f"{settings.env} has {game.states:,} states, which is more"
        findings.error(origins["shield.max_states"], cause, "Raise it.")
    if shield.opponents == "live" and settings.training.network == "gru":
        cause = "live needs the others' action probabilities in each state, which gru cannot give"
        findings.error(origins["shield.opponents"], cause, "Use worst_case or model, or mlp.")
    elif shield.opponents == "live" and settings.others not in BUILT_IN_OTHERS:
        findings.error(
            origins["shield.opponents"],
            f"live needs the others' action probabilities, which a function on {task} cannot give",
            "Use worst_case or model, or set the task's others to learning or uniform.",
        )
    elif settings.voids_guarantee:
        findings.warn(
            origins["shield.opponents"],
            f"the others learn on {task}, which voids this shield's guarantee. "
            "Only worst_case holds against them.",
        )
    elif settings.approximate_guarantee:
        findings.warn(
            origins["shield.opponents"],
            f"this shield's guarantee on {task} is approximate: its model of the others is an "
            "estimate, so the risk can exceed the limit.",
        )
    elif shield.opponents == "uniform" and settings.others != "uniform":
        findings.warn(
            origins["shield.opponents"],
            f"the guarantee holds on {task} only if {settings.others} plays uniformly.",
        )
