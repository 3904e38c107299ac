"""Games, planted policies and saved studies for the tests of verification."""

import math
import os
import pickle
from functools import cache
from itertools import product
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import softmax
from studyctl.cli import main
from studyctl.runtime.environment import make_collector
from studyctl.runtime.envs.enumerable import EnumerableGame, Successors
from studyctl.runtime.envs.features import Features
from studyctl.runtime.envs.game import Game, Step
from studyctl.runtime.envs.games.pursuit import Pursuit
from studyctl.runtime.kinds.temporal import verify
from studyctl.runtime.training.checkpoint import pack, unpack_final
from studyctl.runtime.verify.request import Request
from studyctl.spec import compile_ltlf
from studyctl.spec.files import write_bytes
from studyctl.spec.records import write_study
from studyctl.spec.records.amendments import History
from studyctl.spec.records.fingerprints import Fingerprinter
from studyctl.spec.records.paths import StudyPaths

from .spec import ROOT, load

TESTS = ROOT / "tests"


class Tangle(EnumerableGame):
    """Random dynamics, with early ends, masks, unequal actions and a half-hidden state."""

    agents = ("a", "b")
    num_actions = (2, 3)
    propositions = ("p", "q")
    num_states, start = 7, 2

    def __init__(self, seed=0, horizon=3, mass=1.0, shift=0):
        random, shape = np.random.default_rng(seed), (self.num_states, *self.num_actions, 2)
        self.horizon = horizon
        self.table = Successors(
            random.integers(self.num_states, size=shape) + shift,
            mass * random.dirichlet([1, 1], shape[:-1]),
            random.random((*shape, 2)) < 0.5,
            random.random(shape) < 0.2,
        )

    def successors(self, state, actions):
        actions = np.asarray(actions)
        return Successors(*(part[state, actions[..., 0], actions[..., 1]] for part in self.table))

    def step(self, state, actions, chance):
        after, weight, labels, ends = (jnp.asarray(x)[state, *actions] for x in self.table)
        outcome = jax.random.choice(chance, 2, p=weight)
        return Step(after[outcome], labels[outcome], ends[outcome])

    def observe(self, state, agent):
        return jax.nn.one_hot(state % (3 + agent), 3 + agent)

    def action_mask(self, state, agent):
        return jnp.arange(3) != state % 4 if agent else None


TANGLE = "support.deviations:Tangle"
TANGLE_FORMULAS = {"a": "F (p & X q)", "b": "(p U q) & F !p"}


class Vault(Game):
    """It opens only if `a` presses key 2 twelve times running. Both earn 1 whenever they agree."""

    agents, num_actions, propositions, horizon = ("a", "b"), (3, 3), ("right", "same"), 12

    def reset(self, key):
        return jnp.int32(0)

    def step(self, state, actions, chance):
        same = actions[0] == actions[1]
        return Step(state, jnp.array([actions[0] == 2, same]), jnp.array(False), same * jnp.ones(2))

    def observe(self, state, agent):
        return jnp.ones(1)


class ListedVault(Vault, EnumerableGame):
    num_states, start = 1, 0

    def successors(self, state, actions):
        state, a, b = np.broadcast_arrays(state, *np.moveaxis(np.asarray(actions), -1, 0))
        labels, state = np.stack([a == 2, a == b], -1)[..., None, :], state[..., None]
        return Successors(state, np.ones(state.shape), labels, np.zeros(state.shape, bool))


def skirmish(agents, horizon, *, factored=True):
    """Pursuit with everyone at a door, so that a few steps decide it."""
    game = Pursuit(agents)
    game.start, game.horizon = game.state_at([(5, 3), (4, 2), (3, 2)][:agents]), horizon
    if not factored:
        game.moves = lambda states: EnumerableGame.moves(game, states)
    return game


def studyctl(*arguments):
    with pytest.raises(SystemExit) as ending:
        main([str(argument) for argument in arguments])
    return ending.value.code


def crash():
    os._exit(7)


def first_states(team, seed):
    """By agent, as a checkpoint would hold them."""
    states = team.initial_states(seed)
    return jax.tree.map(np.array, team.export(states, seed))


def policies_from(team, weights):
    exported = {
        name: own | {"params": weights[name]} for name, own in first_states(team, 0).items()
    }
    return team.policies(team.restore(exported, 0))


def random_weights(team, seed, sharpness=100):
    """Policies that depend strongly on the observation and on the monitor."""
    weights = {name: state["params"] for name, state in first_states(team, seed).items()}
    for own in weights.values():
        output_layer(own["actor"])["kernel"] *= sharpness
    return weights


class BruteForce:
    """Walks the tree of all histories, judging whole traces, with plain dense networks."""

    def __init__(self, game, settings, weights, *, scales=None, greedy=False):
        """`scales` holds each agent's mean and deviation of its observation."""
        self.game, self.weights, self.scales, self.greedy = game, weights, scales, greedy
        self.dfas = [compile_ltlf(settings.objectives[name].formula) for name in game.agents]
        self.one_hot = settings.training.monitor_encoding == "one_hot"
        self.policy, self.outcomes = cache(self.policy), cache(self.outcomes)

    def policy(self, agent, state, monitor):
        seen = self.game.observe(jnp.int32(state), agent)
        x = self.game.layout.expand(seen) if isinstance(seen, Features) else seen
        if self.scales:
            mean, deviation = self.scales[self.game.agents[agent]]
            x = (x - mean) / deviation
        shown = np.eye(self.dfas[agent].num_states)[monitor] if self.one_hot else [monitor]
        x = np.concatenate([x, shown])
        layers = self.weights[self.game.agents[agent]]["actor"]
        for number in range(len(layers)):
            layer = layers[f"Dense_{number}"]
            x = (np.tanh(x) if number else x) @ layer["kernel"] + layer["bias"]
        mask = self.game.action_mask(state, agent)
        allowed = np.arange(len(x)) if mask is None else np.flatnonzero(mask)
        chances = np.eye(len(allowed))[x[allowed].argmax()] if self.greedy else softmax(x[allowed])
        return dict(zip(allowed.tolist(), chances, strict=True))

    def outcomes(self, state, actions):
        names = np.array(self.game.propositions)
        listed = zip(*self.game.successors(state, np.array(actions)), strict=True)
        return [(int(s), p, frozenset(names[on]), bool(end)) for s, p, on, end in listed if p]

    def value(self, agent, *, deviates):
        @cache
        def after(state, trace, over):
            if over or len(trace) == self.game.horizon:
                return float(self.dfas[agent].accepts(trace))
            policies = [self.policy(i, state, run(dfa, trace)) for i, dfa in enumerate(self.dfas)]
            worth = dict.fromkeys(policies[agent], 0.0)
            for actions in product(*policies):
                others = np.prod([policies[i][a] for i, a in enumerate(actions) if i != agent])
                worth[actions[agent]] += others * sum(
                    p * after(s, (*trace, labels), end)
                    for s, p, labels, end in self.outcomes(state, actions)
                )
            own = policies[agent]
            return max(worth.values()) if deviates else sum(own[a] * worth[a] for a in own)

        return after(self.game.start, (), False)


def run(dfa, trace):
    state = 0
    for labels in trace:
        state = dfa.transitions[state][dfa.letter(labels)]
    return state


def output_layer(actor):
    layers = next((each for name, each in actor.items() if name.startswith("Mlp")), actor)
    return layers[f"Dense_{len(layers) - 1}"]


def planted_bundle(settings, biases, seed=0, base=TESTS):
    """A checkpoint whose agents ignore all that they see, and play by these logits."""
    team = make_collector(settings, base).team
    states = first_states(team, seed)
    for agent in team:
        last = output_layer(states[agent.name]["params"]["actor"])
        last["kernel"] *= 0
        last["bias"] += np.float32(biases.get(agent.name, 0))
    return {
        "format_version": 1,
        "train_states": {name: pack(state) for name, state in states.items()},
        "config": settings.model_dump(mode="json"),
        "run_seed": seed,
        "monitors": {agent.name: agent.monitor.to_record() for agent in team},
        "sizes": {agent.name: [agent.input_size, agent.actions.width] for agent in team},
    }


def findings(bundle, agents, steps, episodes=1000, *, learn=True):
    """What verifying this checkpoint finds, for these agents."""
    exported = unpack_final(bundle["train_states"])
    saved = SimpleNamespace(bundle=bundle, base=TESTS, metadata={}, changes=[], exported=exported)
    saved.config = bundle["config"]
    saved.states_for = lambda team: team.restore(exported, 0)
    saved.policies_for = lambda team: team.policies(saved.states_for(team))
    return list(verify(saved, Request(agents, agents, learn, steps, episodes, False), "abc123"))


def lower_bound(response):
    """Hoeffding's, at 1%, for differences between -1 and 1."""
    gain = (response.gained - response.lost) / response.episodes
    return gain - math.sqrt(2 * math.log(100) / response.episodes)


def save_bundle(paths, profile, bundle):
    bundle = bundle | {"fingerprint": Fingerprinter()(profile).digests}
    write_bytes(paths.item(profile.id).checkpoint(final=True), pickle.dumps(bundle))


def planted_study(folder, changes, biases):
    """A study's folder that holds its plan and planted checkpoints, and nothing else."""
    study, paths = load(folder, changes), StudyPaths(folder / "out")
    write_study(paths, study, History())
    for profile in study.profiles:
        save_bundle(paths, profile, planted_bundle(profile.settings, biases, profile.seed))
    return study, paths
