"""Each baseline learns a task whose solution is known, and that needs what it adds."""

import jax
import numpy as np
import pytest
from studyctl.runtime.safety import run_ippo_lagrangian
from studyctl.spec.settings import Cer, Iql, Objective, TemporalSettings, Training
from support.baselines import Throttle, rl, train, trainer_for
from support.spec import load
from support.training import experience, run_profile

pytestmark = pytest.mark.slow

EXPLORING = Iql(final_epsilon=1, train_every=2, target_rate=0.1)
CELLS = np.eye(3, dtype=np.float32)


def q_values(settings, exported, monitor_state=0):
    learner = trainer_for(settings).team.learners[0]
    states = np.full(3, monitor_state)
    return np.asarray(learner.networks.apply(exported["a"]["params"], CELLS, states)["actor"])[
        :, :2
    ]


def test_iql_finds_the_exact_values_through_masks_and_truncations():
    settings = rl("Corridor", {"gamma": 0.5, "anneal_lr": True}, learner=EXPLORING)
    outcome, exported = train(settings, 8192)
    exact = [[0.5, 1], [1, 2], [2, 4]]
    np.testing.assert_allclose(4 * q_values(settings, exported), exact, atol=0.05)  # in units of 4
    assert outcome["return_mean"] == 4  # evaluation does not explore


def test_iql_with_cer_learns_the_values_of_a_monitor_state_that_never_occurs():
    """Every real episode is settled at its first step, and so ends. The replayed ones go on."""
    settings = TemporalSettings(
        env="support.baselines:Corridor",
        objectives={"a": Objective(formula="never & X F out")},
        ends_when_settled=True,
        training=Training(hidden=(32,), lr=3e-3, anneal_lr=True, gamma=0.5),
        learner=EXPLORING,
        cer=Cer(enabled=True),
        episodes=1,
    )
    outcome, exported = train(settings, 6144, kind="temporal")
    assert (outcome["agents"]["a"]["successes"], outcome["mean_length"]) == (0, 1)
    monitor = trainer_for(settings).team[0].monitor
    waiting = monitor.step(0, monitor.letter({"never": True}))
    exact = [[0.125, 0.25], [0.25, 0.5], [0.5, 1]]
    np.testing.assert_allclose(q_values(settings, exported, waiting), exact, atol=0.03)


@pytest.mark.parametrize("learner", [{}, {"learner": Iql(train_every=16, batch_size=128)}])
def test_a_gru_recalls_a_cue_across_rollouts(learner):
    training = {"network": "gru", "rollout_steps": 16, "num_envs": 16, "gamma": 0.9}
    outcome, _ = train(rl("Recall", training, **learner), 20_000)
    assert outcome["return_mean"] > 0.9
    assert np.array(outcome["curve"]["returns"][0]) < 0.4 * outcome["curve"]["episodes"][0]


def test_a_recurrent_update_starts_from_the_probabilities_that_acted():
    training = {"network": "gru", "rollout_steps": 3, "epochs": 1, "minibatches": 2}
    trainer = trainer_for(rl("Recall", training | {"normalise_observations": False}))
    ppo, state = trainer.team.learners[0], trainer.initial_state(0)
    own = state.learners[0].learner
    params = jax.tree.map(
        lambda leaf: 20 * leaf if leaf.shape[-1] == 4 else leaf, own.networks.params
    )
    own = own._replace(networks=own.networks._replace(params=params))
    state = state._replace(learners=(state.learners[0]._replace(learner=own),))

    @jax.jit
    def gaps(state, own):
        state, (trajectory,) = experience(trainer, state)
        forward, samples = ppo.samples(own, trajectory)
        rows = ppo.networks.shuffle(jax.random.key(0), len(samples.row))[1]
        logits = ppo.networks.apply_rows(params, forward.table, rows)["actor"]
        again = ppo.agent.actions.log_prob(logits, samples.action[rows])
        values = forward.now["critic"], forward.after["critic"]
        return (
            state,
            own._replace(memories=forward.memories),
            again - samples.old_log_prob[rows],
            values,
        )

    values = []
    for _ in range(2):  # the second rollout begins within an episode, and ends in the next
        state, own, gap, found = gaps(state, own)
        values.append(found)
        assert np.abs(gap).max() < 1e-5
    now, after = (np.concatenate(each) for each in zip(*values, strict=True))
    np.testing.assert_allclose(after[:4], now[1:5], atol=1e-5)


def test_a_cnn_finds_a_spot_in_a_dict_observation():
    outcome, exported = train(rl("Spot", {"network": "cnn", "activation": "relu"}), 3072)
    assert outcome["return_mean"] > 0.9
    assert exported["player_0"]["params"]["actor"]["Dense_0"]["kernel"].shape == (3 * 3 * 3, 16)


def test_continuous_actions_reach_a_target_and_a_bound():
    outcome, _ = train(rl("Aim", evaluation={"actions": "greedy"}), 16_384)
    assert 0.4 < outcome["return_mean"] <= 1  # 1 is the best; the first policy has about -1


def test_the_lagrangian_holds_a_continuous_action_to_its_limit():
    result = run_ippo_lagrangian(Throttle, cost_limit=0.2, steps=12_288, training=Training(lr=2e-3))
    costs = result.episodes["cost"][:, 0]
    assert costs[:256].mean() > 0.4
    assert costs[-1024:].mean() < 0.3


def test_observations_near_a_thousand_are_learned_by_default(tmp_path):
    task = {"env": "support.baselines:Echo", "budget": 6144, "training": {"lr": 1e-3}}
    task["objectives"] = {"a": {"formula": "G !miss"}}
    study = load(tmp_path, {"tasks": {"echo": task}, "evaluation.episodes": 200})
    outcome, _ = run_profile(study.profiles[0].settings, 6144)
    assert outcome["agents"]["a"]["successes"] >= 195


def test_the_unit_of_the_rewards_does_not_matter():
    small, large = (train(rl("Echo", env_args={"unit": x}), 1024)[1]["a"] for x in (1, 4096))
    for ours, theirs in zip(*(jax.tree.leaves(x["params"]) for x in (small, large)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3)
    means = [each["value_moments"]["critic"]["mean"] for each in (small, large)]
    assert means[1] == pytest.approx(4096 * means[0], rel=1e-3)
