"""Tiny environments whose best policies and values are known, for the learners and networks."""

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Env, spaces
from pettingzoo import ParallelEnv
from studyctl.runtime.environment import make_collector
from studyctl.runtime.envs import parallel_env
from studyctl.runtime.envs.game import Game, Step
from studyctl.runtime.training.checkpoint import unpack
from studyctl.runtime.training.loop import Trainer
from studyctl.spec.kinds.rl.settings import RlSettings
from support.training import ROOT, run_profile

NORMALISED = {"normalise_observations": True, "normalise_values": True}


def rl(env, training=(), **others):
    training = {"hidden": (16,), "lr": 3e-3, **NORMALISED, **dict(training)}
    given = {"episodes": 50, **others}
    return RlSettings(env=f"support.baselines:{env}", training=training, **given)


def trainer_for(settings):
    return Trainer(make_collector(settings, ROOT / "tests"))


def train(settings, steps, **options):
    """The outcome, and what each agent's final checkpoint holds."""
    outcome, workspace = run_profile(settings, steps, **{"kind": "rl", **options})
    states = workspace.load_checkpoint(final=True)["train_states"]
    return outcome, {name: unpack(state) for name, state in states.items()}


class Echo(ParallelEnv):
    """A cue near `offset` must be named twice. It comes from NumPy's global generator."""

    metadata = {"name": "echo"}  # noqa: RUF012
    possible_agents = ("a",)

    def __init__(self, offset=1000, unit=1.0):
        self.offset, self.unit = offset, unit

    def observation_space(self, agent):
        return spaces.Box(0, 2000, (4,))

    def action_space(self, agent):
        return spaces.Discrete(4)

    def show(self):
        self.cue = np.random.randint(4)
        return {"a": self.offset + 100 * np.eye(4, dtype=np.float32)[self.cue]}

    def reset(self, seed=None, options=None):
        self.agents, self.steps = ["a"], 0
        return self.show(), {"a": {}}

    def step(self, actions):
        right, self.steps = actions["a"] == self.cue, self.steps + 1
        self.agents = ["a"] * (self.steps < 2)
        flags, info = {"a": self.steps == 2}, {"labels": {"miss": not right}}
        return self.show(), {"a": self.unit * right}, flags, {"a": False}, {"a": info}


class Corridor(Game):
    """Action 1 walks from cell 0 to cell 2, where it ends with a reward of 4, and action 0 stays.

    Action 2 would pay 8, but is masked out. The horizon cuts most episodes short.
    """

    agents = ("a",)
    num_actions = (3,)
    propositions = ("stayed", "out", "never")
    horizon = 3

    def reset(self, key):
        return jax.random.randint(key, (), 0, 3)

    def step(self, state, actions, chance):
        out = (state == 2) & (actions[0] == 1)
        labels = jnp.stack([actions[0] == 0, out, False])
        reward = 4.0 * out + 8.0 * (actions == 2)
        return Step(jnp.minimum(state + (actions[0] == 1), 2), labels, out, reward)

    def observe(self, state, agent):
        return jax.nn.one_hot(state, 3)

    def action_mask(self, state, agent):
        return jnp.arange(3) < 2


class Recall(Game):
    """One of four cues shows at the first step, and must be named at the fifth."""

    agents = ("a",)
    num_actions = (4,)
    horizon = 5

    def reset(self, key):
        return jax.random.randint(key, (), 0, 4), 0

    def step(self, state, actions, chance):
        cue, time = state
        reward = 1.0 * (time == 4) * (actions == cue)
        return Step((cue, time + 1), jnp.zeros(0, bool), time == 4, reward)

    def observe(self, state, agent):
        return jnp.append(jax.nn.one_hot(state[0], 4) * (state[1] == 0), state[1])


class Trio(Game):
    """The first and the last agent have equal spaces. Each sees its own number and the time."""

    agents = ("a", "b", "c")
    num_actions = (2, 3, 2)
    horizon = 3

    def __init__(self, has_state=False):
        self.has_state = has_state

    def reset(self, key):
        return jnp.float32(0)

    def step(self, state, actions, chance):
        return Step(state + 1, jnp.zeros(0, bool), jnp.array(False), actions * jnp.arange(1.0, 4))

    def observe(self, state, agent):
        return jnp.array([10.0 * agent, state])

    def action_mask(self, state, agent):
        return jnp.ones(2, bool) if agent == 2 else None

    def global_state(self, state):
        return jnp.array([[100 + state]]) if self.has_state else None


def python_trio(has_state=False):
    return parallel_env(Trio(has_state))


class Aim(Game):
    """The action's first entry must hit a target in [12, 18]. The second is best past its bound."""

    agents = ("a",)
    action_boxes = (spaces.Box(np.float32([10, 0]), np.float32([20, 1])),)
    horizon = 1

    def reset(self, key):
        return jax.random.uniform(key, (), minval=12, maxval=18)

    def step(self, state, actions, chance):
        (action,) = actions
        reward = action[1:] - jnp.abs(action[0] - state)
        return Step(state, jnp.zeros(0, bool), jnp.array(True), reward)

    def observe(self, state, agent):
        return state[None]


class Throttle(ParallelEnv):
    """Speed, in [0, 1], pays what it is, and costs as much."""

    metadata = {"name": "throttle"}  # noqa: RUF012
    possible_agents = ("player_0",)

    def observation_space(self, agent):
        return spaces.Box(0, 1, (1,))

    def action_space(self, agent):
        return spaces.Box(0, 1, (1,))

    def reset(self, seed=None, options=None):
        self.agents = ["player_0"]
        return {"player_0": np.ones(1, np.float32)}, {"player_0": {}}

    def step(self, actions):
        assert self.action_space("player_0").contains(actions["player_0"])
        speed, self.agents = float(actions["player_0"][0]), []
        parts = np.ones(1, np.float32), speed, True, False, {"cost": speed}
        return tuple({"player_0": part} for part in parts)


class Spot(Env):
    """A bright spot lies in the left or the right half of a grey picture, and must be named."""

    action_space = spaces.Discrete(2)

    def __init__(self, shape=(6, 6, 3)):
        picture = spaces.Box(0, 255, tuple(shape), np.uint8)
        self.observation_space = spaces.Dict(clock=spaces.Discrete(2), picture=picture)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        row, self.column = self.np_random.integers(6, size=2)
        picture = np.full(self.observation_space["picture"].shape, 90, np.uint8)
        picture[row, self.column, 0] = 255
        self.shown = {"clock": 0, "picture": picture}
        return self.shown, {}

    def step(self, action):
        return self.shown, float(action == self.column // 3), True, False, {}
