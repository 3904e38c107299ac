"""Shared parameters, central critics, and evaluations during training."""

from functools import reduce
from itertools import product

import jax
import numpy as np
import pytest
from studyctl.runtime.envs.python.env import PythonEnv
from studyctl.runtime.keys import initial_key
from studyctl.spec import compile_ltlf
from studyctl.spec.errors import InputError
from studyctl.spec.settings import Ippo, Iql, Mappo, Pr2Ippo
from support.baselines import Echo, rl, train, trainer_for
from support.training import LOCK, LOCK_FORMULAS, experience, run_profile, settings_for, study_arm
from support.workspace import Interrupted, MemoryWorkspace

pytestmark = pytest.mark.slow

ALTERNATING = {"class": "support.own_code:Alternating"}
SHARED = {"share_parameters": True, "num_envs": 2, "rollout_steps": 4}


def trajectories(settings):
    trainer = trainer_for(settings)
    state = trainer.initial_state(0)
    play = lambda state: experience(trainer, state)[1]  # noqa: E731
    return trainer.team, (jax.jit(play) if trainer.collector.compiled else play)(state)


@pytest.mark.parametrize("env", ["Trio", "python_trio"])
def test_a_central_critic_gets_the_global_state_before_and_after_each_step(env):
    team, (pair, _) = trajectories(rl(env, SHARED, learner=Mappo(), env_args={"has_state": True}))
    assert team.leaders == (0, 1, 0) and team[0].context_size == 1
    assert (np.array([100, 101, 102, 100]) == pair.inputs.context[..., 0].T).all()
    assert (np.array([101, 102, 103, 101]) == pair.next_inputs.context[..., 0].T).all()
    assert pair.last_inputs.context.tolist() == [[101]] * 4


def test_without_it_a_group_sees_the_others_in_one_order():
    settings = rl("Trio", SHARED, learner=Mappo(global_state=False), env_args={"has_state": True})
    team, (pair, lone) = trajectories(settings)
    assert pair.inputs.observation[1].tolist() == [[0, 1]] * 2 + [[20, 1]] * 2
    assert pair.inputs.context[1].tolist() == [[10, 1, 20, 1]] * 2 + [[10, 1, 0, 1]] * 2
    assert lone.inputs.context[1].tolist() == [[0, 1, 20, 1]] * 2
    assert (pair.reward == pair.action[..., 0] * np.array([1, 1, 3, 3])).all()
    assert (pair.others[1].action == np.roll(pair.action, 2, 1)).all()
    weights = team.initial_states(0)[0].learner.networks.params
    assert [len(weights[name]["Dense_0"]["kernel"]) for name in ("actor", "critic")] == [2, 6]


@pytest.mark.parametrize("learner", [Mappo(), Pr2Ippo(), Iql(batch_size=8)], ids=repr)
def test_a_group_trains_one_set_of_weights(learner):
    outcome, exported = train(rl("Trio", SHARED | {"lr": 0.02}, learner=learner), 1024)
    assert jax.tree.all(jax.tree.map(np.array_equal, exported["a"], exported["c"]))
    assert exported["a"]["input_statistics"]["moments/count"] == 2048
    assert exported["b"]["input_statistics"]["moments/count"] == 1024
    assert outcome["return_mean"] > 0.9 * 3 * (1 + 4 + 3)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (rl("Recall", {"share_parameters": True}), "no two learning agents"),
        (rl("Recall", {"network": "gru"}, learner=ALTERNATING), "cannot use a recurrent"),
        (rl("Recall", {"network": "cnn"}), "cnn needs an image"),
        (rl("Aim", learner=Iql()), r"continuous action space Box.*IQL needs discrete"),
        (rl("Throttle", learner=Pr2Ippo()), "PR2 needs discrete"),
        (rl("Trio", SHARED | {"network": "gru"}), "4 minibatches do not divide a rollout's 2"),
        (
            rl(
                "Recall",
                learner=ALTERNATING,
                evaluation={"actions": "greedy"},
            ),
            "likeliest action is unknown",
        ),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(settings, words):
    with pytest.raises(InputError, match=words):
        trainer_for(settings).rehearse(None)


@pytest.mark.parametrize("env", ["Echo", "Corridor"])
def test_evaluating_during_training_changes_nothing(env):
    plain, workspace = run_profile(rl(env), 1280, kind="rl")
    watching = rl(env, evaluation={"every": 1000, "curve_episodes": 7})
    watched, other = run_profile(watching, 1280, kind="rl")
    finals = (each.load_checkpoint(final=True)["train_states"] for each in (workspace, other))
    assert (
        next(finals) == next(finals)
        and workspace.files["evaluation.json"] == other.files["evaluation.json"]
    )
    assert plain["curve"] == watched["curve"] and "evaluations" not in plain
    curves = watched["evaluations"]
    assert (curves["steps"], curves["episodes"]) == ([1024, 1536], 7)
    assert curves["agents"]["a"]["return"] == [x["evaluation"]["a"]["return"] for x in other.lines]


def test_a_resumed_run_keeps_its_buffer_statistics_and_evaluations():
    settings = rl("Recall", learner=Iql(buffer_size=600), evaluation={"every": 512})
    whole, first = run_profile(settings, 1536, kind="rl")
    workspace = MemoryWorkspace(stop_after_checkpoints=2)
    with pytest.raises(Interrupted):
        run_profile(settings, 1536, workspace=workspace, kind="rl")
    resumed, _ = run_profile(settings, 1536, workspace=workspace, kind="rl")
    finals = (each.load_checkpoint(final=True)["train_states"] for each in (first, workspace))
    assert next(finals) == next(finals) and whole["evaluations"] == resumed["evaluations"]
    assert len(workspace.lines) == 3


def test_cer_is_refused_for_a_learner_that_would_ignore_it_and_for_a_users_recurrent_network():
    for changes, words in [
        ({"learner": ALTERNATING}, "would ignore CER"),
        ({"training": {"network": "studyctl.runtime.networks.modules:Gru"}}, "whose memory holds"),
    ]:
        with pytest.raises(InputError, match=words):
            trainer_for(settings_for(LOCK, LOCK_FORMULAS, "cer", **changes))


def test_mirrored_formulas_share_one_automaton_under_their_own_names():
    settings = study_arm("territory", share_parameters=True)
    team = trainer_for(settings).team
    assert team.leaders == (0, 0) and team[0].monitor.transitions is team[1].monitor.transitions
    dfa, monitor = compile_ltlf(settings.objectives["player_1"].formula), team[1].monitor
    labels = [(), *((name,) for name in dfa.propositions), dfa.propositions]
    for trace in product(labels, repeat=2):
        letters = (monitor.letter(dict.fromkeys(step, True)) for step in trace)
        assert monitor.accepts(reduce(monitor.step, letters, 0)) == dfa.accepts(trace)


def test_only_a_network_that_takes_an_image_pools_the_statistics_of_its_entries():
    images = [trainer_for(rl("Spot", {"network": name})).team[0].image for name in ("mlp", "cnn")]
    assert images == [None, (2, (6, 6, 3))]


def test_an_attribute_named_state_is_no_global_state():
    env = Echo()
    env.state = np.zeros(3)
    assert PythonEnv(env, None, 10, 5).global_state_size() is None


@pytest.mark.parametrize(("learner", "first_moment"), [(Ippo(), 0.05 / 101**0.5), (Mappo(), 0.05)])
def test_only_mappo_clips_its_networks_apart(learner, first_moment):
    networks = trainer_for(rl("Trio", learner=learner)).team.learners[0].networks
    state = networks.start(networks.initial_weights(initial_key(0, 0)))
    gradient = jax.tree.map(np.zeros_like, state.params)
    gradient["actor"]["Dense_0"]["bias"][0], gradient["critic"]["Dense_0"]["bias"][0] = 1, 10
    _, adam = jax.jit(networks.optimiser(1.0).update)(gradient, state.opt_state)
    moments = networks.export(state._replace(opt_state=adam), None)["opt_state"]["mu"]
    assert moments["actor"]["Dense_0"]["bias"][0] == pytest.approx(first_moment, rel=1e-5)


@pytest.mark.parametrize("terminates", [False, True])
def test_a_task_may_say_that_its_time_limit_terminates(terminates):
    _, (own, *_) = trajectories(rl("Trio", SHARED, horizon_terminates=terminates))
    assert own.done[2].all() and (own.terminated[2] == terminates).all()
