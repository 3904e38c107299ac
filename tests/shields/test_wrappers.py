import pickle

import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo.test import parallel_api_test
from pettingzoo.utils.wrappers import BaseParallelWrapper
from studyctl.runtime.envs import parallel_env
from studyctl.runtime.shields import (
    ParameterizedTransitionShield,
    Shield,
    TransitionShield,
    TruePolicyTransitionShield,
    collect_graph,
    exact_graph,
    exact_value,
    shield_env,
)
from studyctl.spec import InputError
from support.manual import blocks
from support.shields import CONDITIONS, FOCAL, OTHER, Generated, always, graph_of, shielded


def play(shield, focal, other, seed=0):
    """One episode of fixed actions. Returns the focal agent's observations and shield infos."""
    observations, infos = shield.reset(seed=seed)
    seen = [(observations[FOCAL], infos[FOCAL]["shield"])]
    while shield.agents:
        observations, *_, infos = shield.step({FOCAL: focal, OTHER: other})
        seen.append((observations[FOCAL], infos[FOCAL]["shield"]))
    return seen


@pytest.mark.parametrize("condition", CONDITIONS)
@pytest.mark.parametrize("opponents", ["worst_case", "model", "live"])
def test_shields_follow_the_pettingzoo_interface(condition, opponents):
    shield = shielded("crossing", condition=condition, opponents=opponents)
    parallel_api_test(shield, num_cycles=10)
    observations, _ = shield.reset(seed=1)
    assert observations[FOCAL] in shield.observation_space(FOCAL)
    assert shield.observation_space(OTHER) is shield.env.observation_space(OTHER)


def test_classes_and_spaces():
    def raw(size):
        return spaces.Box(-np.inf, np.inf, (size,), np.float32)

    pair, single = spaces.MultiDiscrete([2, 2]), spaces.Discrete(2)
    parts = [single, (pair, raw(1)), (single, raw(5)), (pair, raw(6))]
    for condition, expected in zip(CONDITIONS, parts, strict=True):
        shield = shielded("push", condition=condition)
        space, plain = shield.action_space(FOCAL), condition == "ordinary"
        assert (space if plain else space.spaces) == expected
        assert type(shield) is (TransitionShield if plain else ParameterizedTransitionShield)
    assert (
        TruePolicyTransitionShield(parallel_env("push"), budget=0.25).settings.opponents == "live"
    )
    with pytest.raises(ValueError, match="need a ParameterizedTransitionShield"):
        TransitionShield(parallel_env("push"), Shield(condition="mixture"), budget=0.25)


def test_a_pair_is_masked_on_its_first_action_alone():
    observations, _ = shielded("dial", opponents="uniform", condition="mixture").reset()
    assert observations[FOCAL]["action_mask"].tolist() == [1, 1, 1, 0, 1, 1, 1, 1]


def test_an_inadmissible_action_is_replaced_by_the_best_admissible_one():
    shield = shielded("dial", opponents="uniform")
    report = {"action": 1, "replaced": True, "missed": False, "uncertified": False}
    assert play(shield, 3, 0)[-1][1] == report
    assert play(shield, 2, 0)[-1][1] == report | {"action": 2, "replaced": False}


def test_a_mixture_is_sampled_apart_from_the_environment():
    shield = shielded("dial", opponents="uniform", condition="mixture")
    ends = [play(shield, ([1, 3], [9.0]), 3, seed)[-1] for seed in range(1500)]
    bold = np.array([info["action"] == 3 for _, info in ends])
    crashed = np.array([seen["observation"][2] for seen, _ in ends])
    assert bold.mean() == pytest.approx(0.75, abs=0.035)
    assert crashed[bold].mean() == pytest.approx(0.3, abs=0.04)


def test_zero_log_weights_are_egalitarian():
    def budgets(condition, action):
        shield = shielded("crossing", condition=condition, opponents="uniform")
        return [seen["observation"][-2] for seen, _ in play(shield, action, 1)]

    assert budgets("learned_budgets", (1, np.zeros(4))) == budgets("ordinary", 1)
    assert budgets("learned_budgets", (1, np.arange(4))) != budgets("ordinary", 1)


def test_the_second_agent_can_be_focal():
    shield = shield_env(parallel_env("dial"), budget=0.2, focal=OTHER)
    observations, _ = shield.reset(seed=0)
    assert observations[OTHER]["action_mask"].tolist() == [1, 1, 0, 0]
    _, rewards, *_ = shield.step({FOCAL: 3, OTHER: 3})
    assert rewards == {FOCAL: 5, OTHER: 3}


def test_an_infeasible_start_is_an_error_unless_the_least_risk_will_do():
    with pytest.raises(InputError, match=r"infeasible.*risk is 0\.15, above the budget of 0\.1,"):
        shielded("dial", budget=0.1)
    (first, info), _ = play(shielded("dial", budget=0.1, infeasible_start="least_risk"), 3, 0)
    assert info["uncertified"]
    assert first["observation"][-2] == pytest.approx(0.15)
    assert first["action_mask"].tolist() == [1, 0, 0, 0]


def test_a_pending_bundle_is_installed_at_each_reset_and_never_stops_a_run():
    shield = shielded("dial", opponents="live", budget=0.1)
    twin, tested = (shield.share(parallel_env("dial"), frozen=frozen) for frozen in (False, True))
    first = shield.bundle
    shield.reset(seed=0)
    shield.rebuild(always(3, 4))
    shield.step({FOCAL: 0, OTHER: 0})
    assert shield.bundle is twin.bundle is first
    for each in (shield, twin):
        (seen, info), _ = play(each, 0, 3)
        assert info["uncertified"]
        assert seen["observation"][-2] == pytest.approx(0.15)
    assert shield.bundle is twin.bundle is not first
    assert not play(tested, 0, 3)[0][1]["uncertified"]
    with pytest.raises(RuntimeError, match="frozen"):
        tested.rebuild(always(3, 4))


def test_the_true_policy_shield_reads_the_opponent_at_every_step():
    def pushes_late(agent, observations):
        assert agent == OTHER
        return np.eye(2)[(observations[:, -1] < 0.5).astype(int)]

    shield = shielded("push", opponents="live", condition="mixture")
    shield.rebuild(pushes_late)
    assert shield.bundles.latest.action_risk[0, 1:6, 1, 0].tolist() == [0.2, 0.2, 0, 0, 0]
    spend_all = lambda seen, _: (always(2, 4)(seen), 40, 0)  # noqa: E731
    assert exact_value(shield, graph_of("push"), spend_all, pushes_late).risk == pytest.approx(0.25)
    with pytest.raises(InputError, match=r"player_1's policy gave an array of shape \(2,\)"):
        shield.rebuild(lambda *_: [0.5, 0.5])
    with pytest.raises(InputError, match="sum to 1"):
        shield.rebuild(lambda _, seen: np.full((len(seen), 2), np.nan))


def test_level_zero_is_fitted_to_the_recent_plays_of_all_environments():
    shield = shielded("dial", opponents="model", window=6)
    twin, tested = (shield.share(parallel_env("dial"), frozen=frozen) for frozen in (False, True))
    for each, other in [(shield, 0)] * 3 + [(twin, 1)] * 2 + [(shield, 3)] * 3 + [(tested, 2)]:
        play(each, 0, other)
    shield.rebuild()
    ground, *above = (level[1, 0] for level in shield.bundles.latest.levels)
    assert ground == pytest.approx([0.2, 0.3, 0.1, 0.4])
    np.testing.assert_allclose(above, [[0.025, 0.025, 0.025, 0.925]] * 2)


def test_the_floor_rises_with_evidence_and_restarts_with_a_bundle():
    def floors(shield):
        return [play(shield, 0, 3)[-1][0]["observation"][-1] for _ in range(7)]

    # Each play of action 3 multiplies the likelihood ratio by 0.925 / 0.25: 3.7^6 > 1000 > 3.7^5.
    shield = shielded("dial", opponents="model")
    assert floors(shield) == [0] * 5 + [0.5] * 2
    assert floors(shield.share(parallel_env("dial"), frozen=True)) == [0] * 7
    shield.rebuild()
    assert floors(shield)[0] == 0
    assert floors(shielded("dial", opponents="model", floor_error=0)) == [0] * 7


def test_each_opponent_responds_while_the_others_stay_a_level_below():
    env = Generated(5, counts=(2, 3, 2), horizon=1)
    shield = shield_env(env, Shield(opponents="model", levels=1), budget=1)
    payoff = np.zeros((3, 2, 3, 2))
    for joint in np.ndindex(2, 3, 2):
        for chance, _, rewards, _, _ in env.table[0, joint]:
            payoff[(slice(None), *joint)] += chance * np.array(list(rewards.values()))
    focal = payoff[0].mean((1, 2)).argmax()
    first, second = payoff[1, focal].mean(1).argmax(), payoff[2, focal].mean(0).argmax()
    expected = 0.9 * np.eye(6)[first + 3 * second] + 0.1 / 6
    assert shield.bundle.levels[1][1, shield.graph.find(0)] == pytest.approx(expected)


@pytest.mark.parametrize("opponents", ["model", "live", "worst_case"])
def test_a_restored_shield_has_the_same_bundle_and_plays(opponents):
    shield, restored = (shielded("crossing", opponents=opponents) for _ in range(2))
    play(shield, 1, 1)
    shield.rebuild(always(1, 2))
    play(shield, 0, 0)
    restored.bundles.restore(pickle.loads(pickle.dumps(shield.bundles.to_record())))
    assert restored.bundles.plays == shield.bundles.plays
    assert (restored.bundles.latest.action_risk == shield.bundles.latest.action_risk).all()


@pytest.mark.parametrize("graph", ["exact", "learned"])
def test_the_environments_own_masks_are_respected(graph):
    env = Generated(3, counts=(3, 2, 2), masks=True)
    settings = Shield(graph=graph, collect_steps=1000, condition="combined", opponents="model")
    shield, random, barred = shield_env(env, settings, budget=1), np.random.default_rng(0), 0
    for seed in range(60):
        observations, infos = shield.reset(seed=seed)
        while shield.agents:
            own = env.masks[env.place][0]
            mask = observations["agent_0"]["action_mask"]
            assert (mask[:3] <= own).all() and (mask[3:] == own).all()
            actions = {a: infos[a]["action_mask"].argmax() for a in env.agents[1:]}
            pair = random.integers(3, size=2)
            actions["agent_0"] = pair, random.normal(size=shield.interface.gaussians)
            observations, *_, infos = shield.step(actions)
            assert own[infos["agent_0"]["shield"]["action"]]
            barred += not own[pair].all()
    assert barred


class Split(BaseParallelWrapper):
    """Dial, with each notch written as two choices that start at 1 and -1."""

    space = spaces.MultiDiscrete([[2], [2]], start=[[1], [-1]])

    def action_space(self, agent):
        return self.space

    def notches(self, actions):
        assert all(action in self.space for action in actions.values())
        return {agent: int(a[0, 0] - 1 + 2 * (a[1, 0] + 1)) for agent, a in actions.items()}

    def transitions(self, state, actions):
        return self.env.transitions(state, self.notches(actions))

    def step(self, actions):
        return self.env.step(self.notches(actions))


def test_multi_discrete_actions_are_flattened_with_the_first_choice_fastest():
    shield = shield_env(Split(parallel_env("dial")), Shield(opponents="model"), budget=0.2)
    assert (shield.graph.weight == graph_of("dial").weight).all()
    assert play(shield, 1, np.array([[1], [0]]))[-1][1]["action"].tolist() == [[2], [-1]]
    assert list(shield.bundles.plays) == [(0, 2)]
    env = Split(parallel_env("dial"))
    assert exact_value(env, exact_graph(env), always(1, 4))[:2] == pytest.approx((3, 0.125))


def test_a_learned_graph_logs_what_it_missed():
    settings = Shield(graph="learned", collect_steps=1, infeasible_start="least_risk")
    graph = collect_graph(parallel_env("crossing"), settings, seed=1)
    seen = play(shield_env(parallel_env("crossing"), settings, graph, budget=0.1), 1, 1)
    assert all(info["uncertified"] for _, info in seen)
    assert seen[2][1]["missed"]
    assert seen[2][0]["observation"][-2] == 1


@pytest.mark.parametrize(
    ("condition", "action"),
    [
        ("ordinary", 2),
        ("ordinary", None),
        ("mixture", 1),
        ("mixture", ([0, -1], [0.0])),
        ("mixture", ([0, 1], [np.nan])),
        ("learned_budgets", (0, [0.0])),
    ],
)
def test_a_malformed_action_is_refused_before_the_environment_moves(condition, action):
    shield = shielded("push", condition=condition)
    shield.reset()
    with pytest.raises(ValueError, match="player_0 needs a finite action in"):
        shield.step({FOCAL: action, OTHER: 1})
    assert shield.env.shield_state() == 0


def test_the_manuals_examples_run():
    examples = blocks("shields.md")
    scope = {}
    exec("\n".join(examples), scope)
    assert scope["value"].risk <= 0.25
