"""Rules for the environments, agents, formulas and arms of a temporal study."""

from collections.abc import Mapping
from contextlib import suppress

from ...catalog import GAMES, GameFacts
from ...errors import suggest
from ...ltlf import FormulaError, FormulaTooLargeError, compile_with_warnings
from ...parsing.findings import Findings, KeyPath
from ...phrases import quoted
from ...settings import CER_WITH_MEMORY, Iql, TemporalSettings, is_import_path
from ..common import check_environment, check_training
from .manifest import TemporalManifest, TemporalTask


def check_tasks(manifest: TemporalManifest, findings: Findings) -> None:
    games, paths = {}, [("tasks", name, "objectives") for name in manifest.tasks]
    if "kind" not in manifest.model_fields_set and findings.positions.keys().isdisjoint(paths):
        for path in paths:
            findings.advise(path, "To train on the environment's own reward, set `kind: rl`.")
    for name, task in manifest.tasks.items():
        games[name] = GAMES.get(task.env or name)
        check_environment(name, task, GAMES, findings)
        _check_labeller(name, task, findings)
        if ("tasks", name, "objectives") not in findings.replaced:
            _check_agents(task, games[name], ("tasks", name), findings)
            _check_exclusive(task, games[name], ("tasks", name, "exclusive"), findings)
    too_large: dict[str, FormulaError] = {}  # each can take a second to refuse
    for name, task in manifest.tasks.items():
        for agent, objective in task.objectives.items():
            path = ("tasks", name, "objectives", agent, "formula")
            try:
                if objective.formula in too_large:
                    raise too_large[objective.formula]
                _check_formula(objective.formula, task, games[name], path, findings)
            except FormulaError as error:
                findings.error(path, error.cause, error.fix)
                if isinstance(error, FormulaTooLargeError):
                    # Without its traceback, which holds all that was built.
                    too_large[objective.formula] = error.with_traceback(None)
                if len(too_large) == 3:
                    findings.advise(path, "Any later formulas were not checked.")
                    return


def check_arm(
    settings: TemporalSettings, origins: Mapping[str, KeyPath], findings: Findings
) -> None:
    check_training(settings, origins, findings)
    if settings.cer.enabled:
        _check_cer(settings, origins, findings)
    if settings.training.share_parameters:
        _check_sharing(settings, origins["training.share_parameters"], findings)
    game, gamma = GAMES.get(settings.env), settings.training.gamma
    if settings.reward == "environment":
        if game:
            cause = f"the built-in game {settings.env} has no rewards, only labels for formulas"
            fix = "Use blocks to keep this variant to environments of your own, or remove it."
            findings.error(origins["reward"], cause, fix)
    elif gamma < 1 and not settings.ends_when_settled and (game is None or game.stops_early):
        premise = f"{settings.env} can stop early, so" if game else "if episodes differ in length,"
        findings.warn(
            origins["training.gamma"],
            f"{premise} a gamma of {gamma:g} rewards short episodes as well as satisfaction. "
            "Use 1 to train on satisfaction alone.",
        )


def _check_cer(
    settings: TemporalSettings, origins: Mapping[str, KeyPath], findings: Findings
) -> None:
    apart = "Give each a variant of its own."
    own_rewards = "cannot be combined with CER, which computes its own rewards from the formulas"
    if settings.shaping.enabled:
        findings.error(origins["shaping.enabled"], "shaping cannot be combined with CER", apart)
    if settings.reward == "environment":
        findings.error(origins["reward"], f"the environment's reward {own_rewards}", apart)
    if settings.wrappers:
        fix = "Put the wrappers in a variant that has no CER."
        findings.error(origins["wrappers"], f"wrappers {own_rewards}", fix)
    if settings.ends_when_settled and not isinstance(settings.learner, Iql):
        cause = "only iql combines this with CER: other learners replay whole episodes, which this "
        cause += "cuts off where only the real monitor state is settled"
        findings.error(origins["ends_when_settled"], cause, "Remove it, or keep CER to iql.")
    if settings.training.network == "gru":
        fix = "Use mlp in the variants with CER."
        findings.error(origins["training.network"], CER_WITH_MEMORY, fix)


def _check_sharing(settings: TemporalSettings, path: KeyPath, findings: Findings) -> None:
    from ...ltlf.renaming import form_and_names  # the parser is slow to import

    with suppress(FormulaError):  # which is reported where the formula stands
        forms = [form_and_names(each.formula)[0] for each in settings.objectives.values()]
        if len(set(forms)) == len(forms):
            cause = f"no agent of {settings.env} has anybody to share with: that takes formulas "
            cause += "that are the same but for the names of their propositions"
            findings.error(path, cause, "Leave it out on that task.")


def _check_labeller(name: str, task: TemporalTask, findings: Findings) -> None:
    if task.labeller is not None and not is_import_path(task.labeller):
        cause = f"{quoted(task.labeller)} is not of the form module:function"
        findings.error(("tasks", name, "labeller"), cause, "Write it as in `my_game:labels`.")


def _check_agents(
    task: TemporalTask, game: GameFacts | None, path: KeyPath, findings: Findings
) -> None:
    if game is None:
        return
    missing = [agent for agent in game.agents if agent not in task.objectives]
    unknown = [agent for agent in task.objectives if agent not in game.agents]
    for agent in unknown:
        cause = f"the game has no agent {quoted(agent)}"
        findings.error((*path, "objectives", agent), cause, suggest(agent, missing))
    if len(missing) > len(unknown):
        cause = f"there is no objective for {', '.join(missing)}"
        findings.error((*path, "objectives"), cause, "Give every agent a formula.")
    for index, name in enumerate(task.propositions or ()):
        if name not in game.propositions:
            cause = f"the game has no proposition {quoted(name)}"
            findings.error((*path, "propositions", index), cause, suggest(name, game.propositions))


def _check_exclusive(
    task: TemporalTask, game: GameFacts | None, path: KeyPath, findings: Findings
) -> None:
    agents = game.agents if game else task.objectives
    for index, group in enumerate(task.exclusive):
        for place, agent in enumerate(group):
            if agent not in agents:
                cause = f"the task has no agent {quoted(agent)}"
                findings.error((*path, index, place), cause, suggest(agent, agents))
        if len(set(group)) < max(len(group), 2):
            cause = "a group needs two or more different agents"
            findings.error((*path, index), cause, "Write it as in `[player_0, player_1]`.")
        objectives = [task.objectives[agent] for agent in group if agent in task.objectives]
        if sum(each.threshold for each in objectives if each.comparator in (">=", ">")) > 1:
            text = "the group's thresholds sum to more than 1, so no profile can be certified."
            findings.warn((*path, index), text)


def _check_formula(
    formula: str, task: TemporalTask, game: GameFacts | None, path: KeyPath, findings: Findings
) -> None:
    dfa, warnings = compile_with_warnings(formula)
    for text in warnings:
        findings.warn(path, text)
    for name in dfa.propositions:
        if game and name not in game.propositions:
            cause = f"the game has no proposition {quoted(name)}"
            findings.error(path, cause, suggest(name, game.propositions))
        elif task.propositions is not None and name not in task.propositions:
            cause = f"{quoted(name)} is not among the task's propositions"
            findings.error(path, cause, suggest(name, task.propositions))
    outcomes = dfa.outcomes(game.horizon, stops_early=game.stops_early) if game else dfa.outcomes()
    if True not in outcomes:
        cause = "the formula is unsatisfiable"
        if game and True in dfa.outcomes():
            cause += f" in an episode of {'at most ' * game.stops_early}{game.horizon} steps"
        findings.error(path, cause, "Look for a contradiction; note that X fails on the last step.")
    elif False not in outcomes:
        findings.warn(path, "the formula holds in every episode, so there is nothing to learn.")
