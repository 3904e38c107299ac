"""The protocol of a learner, and what it is given. Built-in learners and users' own share it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from pydantic import BaseModel

from ...spec.settings import Cer, Model, Training
from ..envs.boxes import Image
from ..envs.features import Features, Layout
from ..envs.monitor import Monitor
from ..networks.loading import make_module
from ..training.program import Workload
from ..trees import from_named_arrays, named_arrays
from .ops.distributions import Categoricals

Metrics = dict[str, Any]  # scalars by name


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class AgentInput:
    """What an agent knows at a step. Its arrays share any leading axes."""

    observation: Any  # float32[..., observation_size], or Features if there is a layout
    monitor_state: Any  # int32[...]; always 0 if the agent has no formula
    mask: Any  # bool[..., actions.width] of the allowed actions, or None if all always are
    agent: "Agent" = field(metadata={"static": True})
    # In a centralised learner's trajectory, float32[..., context_size]: the global state and the
    # others' monitor states, or else the others' inputs. It is never known when acting.
    context: Any = None

    @property
    def vector(self) -> jax.Array:
        """A network's input, float32[..., input_size]: the observation, then the monitor state."""
        layout, monitor = self.agent.layout, self.agent.monitor
        vector = layout.expand(self.observation) if layout else self.observation
        if not monitor.width:
            return vector
        return jnp.concatenate([vector, monitor.encode(self.monitor_state)], -1)

    @property
    def allowed(self) -> jax.Array:
        """The mask, or one that allows every action if there is none."""
        shape = (*jnp.shape(self.monitor_state), sum(self.agent.actions.sizes))
        return jnp.ones(shape, bool) if self.mask is None else self.mask


@dataclass(frozen=True, eq=False)
class Agent:
    """One agent's spaces and task, as its learner and its wrappers are told them."""

    name: str
    index: int  # among the learning agents
    observation_size: int
    actions: Categoricals
    other_actions: Categoricals  # the other agents' choices side by side, in agent order
    training: Training
    monitor: Monitor = field(default_factory=Monitor.absent)
    cer: Cer = field(default_factory=Cer)
    cost_limit: float | None = None  # on an episode's mean cost, in a safety study
    finite_horizon: bool = False  # the horizon is part of the task, so nothing is ever truncated
    ends_when_settled: bool = False  # an episode also ends once no monitor can change
    layout: Layout | None = None  # set if observations come as the game's Features
    image: Image | None = None  # where the observation holds one, if the network takes it
    context_size: int = 0  # for a centralised learner
    group_size: int = 1  # the agents that share its parameters, itself included
    base: Path = field(default_factory=Path)  # where the user's modules are

    @property
    def rollout_shape(self) -> tuple[int, int]:
        """The leading axes of its learner's trajectory, where a group's agents lie side by side."""
        return self.training.rollout_steps, self.training.num_envs * self.group_size

    @property
    def input_size(self) -> int:
        return self.observation_size + self.monitor.width

    def input(self, observation: Any, monitor_state: Any, mask: Any) -> AgentInput:
        if self.layout and not isinstance(observation, Features):  # Python steps a tabular game
            observation = Features.plain(observation)
        return AgentInput(observation, monitor_state, mask, self)

    def network(self, outputs: int, gain: float = 1.0, inputs: int | None = None) -> nn.Module:
        """The Flax module that `training.network` names, from [..., inputs] to [..., outputs].

        `gain` scales the first weights of its last layer: 0.01 starts a policy near uniform.
        By default `inputs` is `input_size`.
        """
        inputs = inputs or self.input_size
        return make_module(self.training, self.base, inputs, outputs, gain, self.image)


class Trajectory(NamedTuple):
    """One agent's part of a rollout. Arrays lead with [step, environment] unless noted.

    An environment begins a new episode after each step that is `done`.
    """

    inputs: AgentInput  # what the agent acted on
    action: jax.Array  # [step, environment, choice]: indices, or a continuous action's raw draws
    extras: Any  # the third result of the learner's `act`
    reward: jax.Array
    terminated: jax.Array  # the episode is over, and nothing more can be earned
    truncated: jax.Array  # it was cut short, so the value of `next_inputs` still counts
    next_inputs: AgentInput  # what the step led to, before any reset; unmasked where terminated
    last_inputs: AgentInput  # [environment]: where the next rollout starts
    length: jax.Array  # of the episode so far, this step included
    letter: jax.Array  # the step's labels, as the agent's monitor reads them
    progress: jax.Array  # a scalar: the share of all updates that is done
    cost: jax.Array | None = None  # in a safety study
    episode_cost: jax.Array | None = None  # so far, this step and earlier rollouts included
    probe_due: jax.Array | None = None  # a scalar, in a temporal study: whether to probe gradients
    ended_early: jax.Array | None = None  # only because of `ends_when_settled`, if that is on
    others: tuple["Trajectory", ...] = ()  # of the other learning agents; never normalised
    normalise: Any = None  # for a learner that `replays`: from raw inputs to those that `act` gets

    @property
    def done(self) -> jax.Array:
        return self.terminated | self.truncated


class Learner(ABC):
    """How one agent acts and learns, or a group of agents that share their parameters.

    An instance serves every seed of an arm, so it holds only what is fixed. All that changes is in
    its state: a pytree of finite arrays, whose shapes and types stay the same.
    """

    Settings: ClassVar[type[BaseModel]] = Model  # what a manifest may give under `settings`
    compiled: ClassVar[bool] = True  # if False, `update` is plain Python and gets NumPy arrays
    takes_features: ClassVar[bool] = False  # it can use a game's compact Features
    takes_continuous: ClassVar[bool] = True  # it can choose continuous actions
    takes_recurrent: ClassVar[bool] = False  # `agent.network` may have a memory
    takes_cer: ClassVar[bool] = False  # it acts on `agent.cer`
    centralised: ClassVar[bool] = False  # its trajectory's inputs have a `context`
    replays: ClassVar[bool] = False  # it stores inputs, so they come raw, with `normalise`
    workload = Workload()  # of its update, from which XLA's options follow

    def __init__(self, settings: Any, agent: Agent) -> None:
        self.settings, self.agent = settings, agent

    @abstractmethod
    def init(self, key: jax.Array) -> Any:
        """The first state. The key depends on the seed and the agent alone."""

    @abstractmethod
    def act(
        self, policy: Any, memory: Any, inputs: AgentInput, key: Any
    ) -> tuple[jax.Array, Any, Any]:
        """One step in one environment, in training and in evaluation. It is always compiled.

        Args:
            policy: What `policy` took from the state.
            memory: What the last step returned, or `initial_memory()` as an episode begins.
            inputs: What the agent knows, with no leading axes.
            key: A random key, or this step's part of what `draw` returned.

        Returns:
            The action as one index per choice, the next memory, and any pytree of arrays, which
            `update` finds in `trajectory.extras`.
        """

    @abstractmethod
    def update(self, state: Any, trajectory: Trajectory, key: jax.Array) -> tuple[Any, Metrics]:
        """Learn from one rollout. Returns the next state, and scalars to log."""

    def policy(self, state: Any) -> Any:
        """The part of the state that `act` needs."""
        return state

    def evaluation_policy(self, state: Any) -> Any:
        """What `act` is given once training is over, such as the policy with no exploration."""
        return self.policy(state)

    def initial_memory(self) -> Any:
        """What a recurrent policy remembers as an episode begins."""
        return ()

    def draw(self, key: jax.Array, shape: tuple[int, ...]) -> Any:
        """The randomness of many calls of `act` at once, with these leading axes."""
        return jax.random.split(key, shape)

    def export(self, state: Any, key: jax.Array) -> dict[str, Any]:
        """The final state as nested dicts of NumPy arrays. `key` is the one that `init` got."""
        return named_arrays(state)

    def restore(self, exported: dict[str, Any], key: jax.Array) -> Any:
        """The state that `export` was given."""
        return from_named_arrays(exported, self.init(key))


class StochasticLearner(Learner):
    """A learner that samples its actions from its actor's logits.

    It can be evaluated greedily. If it has no memory, its actions' probabilities are known, as
    exact verification and exact risks require.
    """

    @abstractmethod
    def actor(self, policy: Any, inputs: AgentInput) -> jax.Array:
        """The logits before masking, [..., actions.width]. `inputs` may have leading axes."""

    def actor_step(self, policy: Any, memory: Any, inputs: AgentInput) -> tuple[jax.Array, Any]:
        """The same at one step, with the next memory. Only a recurrent learner changes this."""
        return self.actor(policy, inputs), memory

    def logits(self, policy: Any, inputs: AgentInput) -> jax.Array:
        """The actor's logits, with forbidden actions masked out."""
        return self.agent.actions.mask_logits(self.actor(policy, inputs), inputs.mask)

    def draw(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        return self.agent.actions.noise(key, shape)

    def act(
        self, policy: Any, memory: Any, inputs: AgentInput, key: Any
    ) -> tuple[jax.Array, Any, Any]:
        """Samples an action. Its extras are the masked "logits", and the "memory" before it."""
        logits, after = self.actor_step(policy, memory, inputs)
        logits = self.agent.actions.mask_logits(logits, inputs.mask)
        return self.agent.actions.sample(logits, key), after, {"logits": logits, "memory": memory}
