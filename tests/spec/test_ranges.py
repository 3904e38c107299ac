import pytest
from studyctl.runtime.envs.games.safety.crossing import Crossing
from studyctl.runtime.envs.games.safety.dial import Dial
from studyctl.runtime.envs.games.safety.push import Push
from studyctl.spec.kinds import KINDS
from studyctl.spec.kinds.safety.games import SAFETY_GAMES
from support.spec import assert_one_error, load


def source(task="", families="{}", kind="rl", env="my:env"):
    return (
        f"kind: {kind}\nseeds: [0]\ntasks: {{t: {{env: '{env}', budget: 9, {task}}}}}\n"
        "variants: {a: {}, b: {training: {lr: 0.1}}}\nvaries: [lr]\ncontrol: a\n"
        f"families: {families}\n"
    )


@pytest.mark.parametrize(
    ("text", "path", "words"),
    [
        (source("range: [5, 5]"), "tasks.t.range", "5 is not below 5"),
        (source("range: [1]"), "tasks.t.range", "2"),
        (source("range: [-1e308, 1e308]"), "tasks.t.range", "too wide"),
        (source("", "{margin: 0.1}"), "families.margin", "only on a metric with a range"),
        (source("range: [0, 1]", "{margin: 1}"), "families.margin", "width of the range"),
        (source("range: [1, 0]", "{margin: 0.1}"), "tasks.t.range", "not below"),
        (
            source("range: [0, 9]", "{metric: violation_rate}", "safety", "push"),
            "tasks.t.range",
            "only with families.metric: return",
        ),
    ],
)
def test_a_range_or_margin_that_cannot_act_is_refused(tmp_path, text, path, words):
    assert_one_error(tmp_path, text, path, words)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (source(), None),
        (source(env="dial"), (2, 10)),
        (source(kind="safety", env="dial"), (1, 5)),
        (source("range: [0, 9]", kind="safety", env="dial"), (0, 9)),
    ],
)
def test_a_task_has_its_declared_range_or_its_games(tmp_path, text, expected):
    study = load(tmp_path, text)
    assert KINDS[study.kind].measure(study.manifest, "t").range == expected


@pytest.mark.parametrize("game", [Push, Crossing, Dial])
def test_a_games_range_is_that_of_its_possible_episodes(game):
    facts, game = SAFETY_GAMES[game.name], game()
    moves = range(game.num_actions)
    actions = [{"player_0": first, "player_1": second} for first in moves for second in moves]
    running, returns = {(game.start, 0)}, set()
    for _ in range(facts.horizon):
        steps = [
            (outcome, total + outcome.rewards["player_0"])
            for state, total in running
            for action in actions
            for outcome in game.transitions(state, action)
        ]
        returns |= {total for outcome, total in steps if outcome[-1]}
        running = {(outcome[1], total) for outcome, total in steps if not outcome[-1]}
    returns |= {total for _, total in running}
    assert (min(returns), max(returns)) == facts.returns
