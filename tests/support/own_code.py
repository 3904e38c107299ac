"""Users' learners, networks and wrappers, sound and broken, and a game on both collectors."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from studyctl.runtime.envs import parallel_env
from studyctl.runtime.envs.game import Game, Step
from studyctl.runtime.envs.wrappers import Wrapper
from studyctl.runtime.learners import Learner


class Cue(Game):
    """A cue shows for two steps. Naming it pays 1, and action 2 is forbidden."""

    agents = ("a",)
    num_actions = (3,)
    propositions = ("right",)
    horizon = 2

    def reset(self, key):
        return jax.random.randint(key, (), 0, 2)

    def step(self, state, actions, chance):
        right = actions == state
        return Step(state, right, jnp.array(False), rewards=1.0 * right)

    def observe(self, state, agent):
        return jax.nn.one_hot(state, 2)

    def action_mask(self, state, agent):
        return jnp.arange(3) < 2


def python_cue():
    return parallel_env(Cue())


class Alternating(Learner):
    """It remembers its last action and plays the other. Its state counts the steps it was given."""

    def init(self, key):
        return {"steps": 0}

    def initial_memory(self):
        return jnp.int32(1)

    def act(self, policy, memory, inputs, key):
        return 1 - memory, 1 - memory, {"before": memory}

    def update(self, state, trajectory, key):
        fresh = (trajectory.extras["before"] == 1) == (trajectory.length == 1)
        metrics = {"fresh": fresh.mean(), "reward": trajectory.reward.mean()}
        return {"steps": state["steps"] + trajectory.reward.size}, metrics


class Diverges(Alternating):
    """It sums its rewards, and keeps a random key. On seed 4 its loss is NaN from update 11 on."""

    def init(self, key):
        return {"updates": 0, "rewards": 0.0, "key": key}

    def update(self, state, trajectory, key):
        diverges = (jax.random.key_data(state["key"])[1] == 4) & (state["updates"] >= 11)
        rewards = state["rewards"] + jnp.where(diverges, jnp.nan, trajectory.reward.sum())
        after = state | {"updates": state["updates"] + 1, "rewards": rewards}
        return after, {"total_loss": rewards}


class Hoards(Alternating):
    """Its state has an array whose size no other has, as a replay buffer would."""

    SIZE = 1237

    def init(self, key):
        return {"buffer": jnp.zeros(self.SIZE)}

    def update(self, state, trajectory, key):
        return {"buffer": state["buffer"] + 1}, {}


class InNumpy(Alternating):
    compiled = False

    def update(self, state, trajectory, key):
        assert type(trajectory.reward) is np.ndarray
        return super().update(state, trajectory, key)


class WarmsUp(Alternating):
    """It logs nothing at first, and then one loss after another."""

    compiled = False

    def update(self, state, trajectory, key):
        metrics = {2: {"early_loss": 1.0}, 65: {"late_loss": 2.0}}.get(int(state["steps"]), {})
        return {"steps": state["steps"] + 1}, metrics


class Explores(Alternating):
    """It errs on purpose in training, and logs what the next step allows where episodes end."""

    def policy(self, state):
        return 1

    def evaluation_policy(self, state):
        return 0

    def act(self, policy, memory, inputs, key):
        return (inputs.vector.argmax() + policy) % 2, memory, {}

    def update(self, state, trajectory, key):
        return state, {"allowed": trajectory.next_inputs.allowed[1::2].sum(-1).mean()}


class Misspelt(Wrapper):
    def reward(self, reward):
        return reward + 1


class Drops(nn.Module):
    outputs: int

    @nn.compact
    def __call__(self, x):
        return nn.Dense(self.outputs)(nn.Dropout(0.5, deterministic=False)(x))


class Tip(Wrapper):
    def rewrite(self, state, trajectory, key):
        return state, trajectory._replace(reward=trajectory.reward + 10)


class Mirror(Wrapper):
    def observe(self, state, observation, mask, key):
        return observation[::-1], mask & True


class Swap(Wrapper):
    def action(self, state, inputs, action, key):
        return 1 - action


class Unfinished(Learner):
    def init(self, key):
        return ()


class NoMetrics(Alternating):
    def update(self, state, trajectory, key):
        return state


class Grows(Alternating):
    def update(self, state, trajectory, key):
        return {"steps": trajectory.reward}, {}


class LogsArrays(Alternating):
    def update(self, state, trajectory, key):
        return state, {"reward": trajectory.reward}


class Fractional(Alternating):
    def act(self, policy, memory, inputs, key):
        return 0.5, memory, {}


class Forbidden(Alternating):
    def act(self, policy, memory, inputs, key):
        return 2, memory, {"before": memory}


class Raises(Alternating):
    def update(self, state, trajectory, key):
        return state, {"x": state["missing"]}


class Widens(Wrapper):
    def observe(self, state, observation, mask, key):
        return jnp.tile(observation, 2), mask


class OneOutput(nn.Module):
    outputs: int

    @nn.compact
    def __call__(self, x):
        return nn.Dense(1)(x)
