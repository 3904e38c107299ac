"""CPO (Achiam et al., 2017), and ICPO, which adds a predicted risk to the cost.

An update counts the episodes' costs, estimates advantages and fits the critics. Once a batch is
complete, the actor takes one trust-region step on it. Only the first weights are random.
"""

from math import nan
from typing import Any

import jax
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, mse_loss

from ....spec.kinds.safety.learners import Cpo, Icpo
from ...keys import weights_generator
from ...networks.modules import DenseWeights, Mlp
from ...trees import from_named_arrays, named_arrays, require_finite
from ..ops.moments import Moments
from ..ops.returns import boundaries, lambda_vtrace, running_totals
from ..protocol import Agent, AgentInput, Metrics, StochasticLearner, Trajectory
from .batch import Batch, empty_batch, gather
from .networks import Distinct, Network, adam_state, flatten, unflatten
from .step import Change, conjugate_gradient, constrained_step, line_search

# NumPy arrays: the actor's flat parameters, an AdamState for each other network, and
#   partial_totals  [environment, (cost, shaped cost, length)] of the unfinished episodes
#   mean_totals     their means over the episodes of the last batch in which any ended
#   batch           the Batch so far, unless `max_kl` makes each rollout one
#   value_moments   with `normalise_values`, those of each critic's targets
State = dict[str, Any]

# The first weights' scale in each last layer. The cost critic starts at 0, so that nothing holds
# the actor back until a cost is seen.
_GAINS = {"actor": 0.01, "critic": 1.0, "cost_critic": 0.0, "predictor": 0.01}
_FORBIDDEN = -1e9  # a finite logit keeps 0 * log 0 at 0
_CRITICS = ("critic", "cost_critic")
_STEP_METRICS = (
    *("case", "step_fraction", "kl"),
    *("reward_surrogate_change", "cost_surrogate_change", "entropy"),
)

_lambda_vtrace, _running_totals = jax.jit(lambda_vtrace), jax.jit(running_totals)
_add_moments = jax.jit(Moments.add)


class CPO(StochasticLearner):
    """Maximises the return while an episode's mean cost stays within `agent.cost_limit`."""

    Settings = Cpo
    compiled = False
    takes_continuous = False

    def __init__(self, settings: Cpo, agent: Agent) -> None:
        super().__init__(settings, agent)
        # Each worker has one core, and the order of a sum must not depend on the machine's count.
        torch.set_num_threads(1)
        outputs = {"actor": agent.actions.width, "critic": 1, "cost_critic": 1}
        self.widths = {name: (agent.input_size, *settings.hidden, n) for name, n in outputs.items()}

    def init(self, key: jax.Array) -> State:
        random, weights = weights_generator(key), {}
        for name, (inputs, *hidden, outputs) in self.widths.items():
            weights[name] = Mlp(outputs, hidden, _GAINS[name]).initial_weights(random, inputs)
        return self._state_with(weights)

    def policy(self, state: State) -> DenseWeights:
        return unflatten(self.widths["actor"], state["actor"])

    def actor(self, policy: DenseWeights, inputs: AgentInput) -> Any:
        network = Mlp(self.agent.actions.width, self.settings.hidden)
        return network.apply({"params": policy}, inputs.vector)

    def update(self, state: State, trajectory: Trajectory, key: jax.Array) -> tuple[State, Metrics]:
        if trajectory.cost is None:
            raise ValueError("CPO needs a trajectory with costs")
        inputs, following = _rows(trajectory.inputs.vector), _rows(trajectory.next_inputs.vector)
        given = (inputs, following, trajectory.reward, trajectory.cost)
        require_finite(given, "the rollout's observations, rewards and costs")
        state = jax.tree.map(np.array, state)  # a copy, which the steps below change in place
        chosen = _one_hot(_rows(trajectory.action, int), self.agent.actions.sizes)
        mask = trajectory.inputs.mask
        allowed = np.ones_like(chosen, bool) if mask is None else _rows(mask, bool)
        seen, batch = Distinct.of(inputs, allowed), state.get("batch") or empty_batch(self.agent, 1)

        cost, metrics = self._shape_cost(state, trajectory, [inputs, chosen, following])
        metrics |= self._count_episodes(state, batch, trajectory, cost)

        advantages = []
        for name, signal, lambda_ in (
            ("critic", trajectory.reward, self.agent.training.gae_lambda),
            ("cost_critic", cost, self.settings.cost_gae_lambda),
        ):
            gae = self._update_critic(state, name, trajectory, seen, following, signal, lambda_)
            metrics[f"{name}_loss"] = float(gae.square().mean())
            advantages.append(gae.numpy())
        losses = [value for name, value in metrics.items() if name.endswith("_loss")]
        require_finite(np.array(losses), "the losses")

        if not (samples := gather(batch, [inputs, allowed, chosen, np.stack(advantages, 1)])):
            return state, metrics | dict.fromkeys(_STEP_METRICS, nan)
        settings = self.settings
        max_kl = settings.max_kl or settings.initial_kl * (1 - float(trajectory.progress))
        return state, metrics | self._update_actor(state, samples, max_kl)

    def _shape_cost(
        self, state: State, trajectory: Trajectory, transition: list[np.ndarray]
    ) -> tuple[Any, Metrics]:
        """The cost to constrain, [step, environment]. CPO takes it as it is."""
        return trajectory.cost, {}

    def _count_episodes(
        self, state: State, batch: Batch, trajectory: Trajectory, cost: np.ndarray
    ) -> Metrics:
        """Update the totals. The trajectory's own cannot serve, as they lack the shaping."""
        signals = np.stack(
            [np.asarray(trajectory.cost), cost, np.ones_like(cost)], -1, dtype=np.float32
        )
        length, done = trajectory.length[..., None], np.asarray(trajectory.done)
        totals = np.asarray(_running_totals(state["partial_totals"], signals, length))
        state["partial_totals"] = np.where(done[-1, :, None], 0, totals[-1])
        if done.any():
            batch["ended"] += [*totals[done].sum(0, np.float64), done.sum()]
            state["mean_totals"] = batch["ended"][:-1] / batch["ended"][-1]
        names = ("mean_cost", "shaped_mean_cost", "mean_length")
        means: Metrics = dict(zip(names, state["mean_totals"].tolist(), strict=True))
        means["constraint"] = self._constraint(state)
        known = means if means["mean_length"] else dict.fromkeys(means, nan)
        return {"episodes": float(done.sum()), **known}

    def _constraint(self, state: State) -> float:
        """The excess of cost over the limit per step, or 0 until an episode has ended."""
        _, cost, length = state["mean_totals"].tolist()
        return (cost - self.agent.cost_limit) / length if length else 0.0

    def _update_critic(
        self,
        state: State,
        name: str,
        trajectory: Trajectory,
        seen: Distinct,
        following: np.ndarray,
        signal: Any,
        lambda_: float,
    ) -> Tensor:
        """Fit a critic to the signal's returns. Returns the GAE from before the fit, [sample]."""
        critic = Network(self.widths[name], state[name]["parameters"])
        moments = state.get("value_moments", {})
        mean, deviation = _value_scale(moments.get(name))
        with torch.no_grad():
            outputs = seen.apply(critic), critic(torch.from_numpy(following))
        value, next_value = (mean + deviation * each for each in outputs)
        bounds = boundaries(trajectory.terminated, trajectory.truncated, self.agent.training.gamma)
        now, later = (each.numpy().reshape(signal.shape) for each in (value, next_value))
        gae, _ = _lambda_vtrace(signal + bounds.discount * later - now, bounds, lambda_)
        gae = torch.from_numpy(np.array(gae)).flatten()
        target, lr, steps = value + gae, self.settings.critic_lr, self.settings.critic_steps
        if moments:
            added = _add_moments(Moments(**moments[name]), target.numpy())
            moments[name] = jax.device_get(added._asdict())
            mean, deviation = _value_scale(moments[name])
            target = (target - mean) / deviation
        critic.fit(lambda: mse_loss(seen.apply(critic), target) / 2, state[name], lr, steps)
        return gae

    def _update_actor(self, state: State, samples: list[np.ndarray], max_kl: float) -> Metrics:
        """Take the step on a complete batch."""
        seen, chosen = Distinct.of(*samples[:2]), torch.from_numpy(samples[2])
        advantages = torch.tensor(samples[3].T)  # [(reward, cost), sample]
        cost_unit = float(advantages[1].abs().max()) or 1.0
        advantages -= advantages.mean(1, keepdim=True)
        # The cost's advantage keeps its scale, which is that of the constraint.
        advantages[0] /= advantages[0].std(correction=0) + 1e-8
        actor, settings = Network(self.widths["actor"], state["actor"]), self.settings
        (inputs, allowed), constraint = seen.parts, self._constraint(state)

        def log_probs() -> Tensor:
            logits = actor(inputs).where(allowed, _FORBIDDEN)
            choices = logits.split(list(self.agent.actions.sizes), 1)
            return torch.cat([choice.log_softmax(1) for choice in choices], 1)

        current = log_probs()
        old, start = current.detach(), actor.vector.clone()
        # A mean over samples weights each distinct one by its share of them.
        weighted_probs = old.exp() * seen.row.bincount()[:, None] / len(chosen)

        def compare(new: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            """The mean KL divergence from the old policy, and the rise in both surrogates."""
            log_ratio = ((new - old).index_select(0, seen.row) * chosen).sum(1)
            reward, cost = (log_ratio.expm1() * advantages).mean(1)
            return (weighted_probs * (old - new)).sum(), reward, cost

        kl, reward, cost = compare(current)
        kl_gradient = actor.gradient(kl, create_graph=True)

        def fisher_product(vector: Tensor) -> Tensor:
            """The Fisher matrix is the Hessian of the KL divergence."""
            return actor.gradient(kl_gradient @ vector) + settings.damping * vector

        def solve(target: Tensor) -> Tensor:
            return conjugate_gradient(fisher_product, target, settings.cg_steps)

        g, b = actor.gradient(reward), actor.gradient(cost)
        # The unit leaves the step as it is, but a gradient of tiny costs must not pass for none.
        case, step = constrained_step(g, b / cost_unit, constraint / cost_unit, solve, max_kl)

        @torch.no_grad()
        def try_fraction(fraction: float) -> Change:
            actor.vector.copy_(start + fraction * step)
            return Change(*map(float, compare(log_probs())))

        fraction, change = line_search(try_fraction, case, constraint, max_kl, settings)
        actor.vector.copy_(start + fraction * step if fraction else start)
        entropy = -float((weighted_probs * old).sum())
        return dict(zip(_STEP_METRICS, (float(case), fraction, *change, entropy), strict=True))

    def export(self, state: State, key: jax.Array) -> dict[str, Any]:
        params = {
            name: unflatten(widths, state[name] if name == "actor" else state[name]["parameters"])
            for name, widths in self.widths.items()
        }
        return {"params": params, "constraint": np.array(self._constraint(state)), **_scales(state)}

    def restore(self, exported: dict[str, Any], key: jax.Array) -> State:
        """A state with the exported weights. Adam's moments and the totals start afresh."""
        like = self.export(self.init(key), key)["params"]
        weights = from_named_arrays(named_arrays(exported["params"]), like)
        return self._state_with(weights) | _scales(exported)

    def _state_with(self, weights: dict[str, DenseWeights]) -> State:
        state = {
            "actor": flatten(weights["actor"]),
            **{name: adam_state(flatten(weights[name])) for name in weights if name != "actor"},
            "partial_totals": np.zeros((self.agent.rollout_shape[1], 3), np.float32),
            "mean_totals": np.zeros(3),
        }
        if self.settings.max_kl is None:
            state["batch"] = empty_batch(self.agent, self.settings.max_batch)
        if self.agent.training.normalise_values:
            state["value_moments"] = {name: Moments.empty()._asdict() for name in _CRITICS}
        return state


class ICPO(CPO):
    """CPO on the cost plus the predicted risk that a positive cost follows soon."""

    Settings = Icpo

    def __init__(self, settings: Icpo, agent: Agent) -> None:
        super().__init__(settings, agent)
        inputs = 2 * agent.input_size + agent.actions.width
        self.widths["predictor"] = (inputs, settings.predictor_hidden, 1)

    def _shape_cost(
        self, state: State, trajectory: Trajectory, transition: list[np.ndarray]
    ) -> tuple[Any, Metrics]:
        """Fit the predictor, which reads the input, the one-hot action and the next input."""
        settings, cost = self.settings, np.asarray(trajectory.cost)
        predictor = Network(self.widths["predictor"], state["predictor"]["parameters"])
        seen = Distinct.of(np.hstack(transition))
        labels = failure_labels(cost, np.asarray(trajectory.done), settings.failure_horizon)
        fails, known = (torch.tensor(each.ravel(), dtype=torch.float32) for each in labels)
        weight = known / known.sum().clamp(min=1)

        def loss() -> Tensor:
            logits = seen.apply(predictor)
            return binary_cross_entropy_with_logits(logits, fails, weight, reduction="sum")

        if known.any():
            predictor.fit(loss, state["predictor"], settings.predictor_lr, settings.predictor_steps)
        with torch.no_grad():
            risk = seen.apply(predictor).sigmoid().numpy().reshape(cost.shape)
            return cost + settings.shaping_weight * risk, {"predictor_loss": float(loss())}


def failure_labels(
    cost: np.ndarray, done: np.ndarray, horizon: int
) -> tuple[np.ndarray, np.ndarray]:
    """Whether the episode has a positive cost within `horizon` steps, and whether that is known.

    Arrays are [step, environment]. A window that the rollout's end cuts short may yet fail.
    """
    steps = np.arange(len(cost))[:, None]

    def next_step_with(flags: np.ndarray) -> np.ndarray:
        return np.minimum.accumulate(np.where(flags, steps, np.inf)[::-1])[::-1]

    window_end = np.minimum(steps + horizon - 1, next_step_with(done))
    fails = next_step_with(cost > 0) <= window_end
    return fails, fails | (window_end < len(cost))


def _value_scale(moments: dict[str, Any] | None) -> tuple[float, float]:
    """What a critic's output is added to, and what it is multiplied by first."""
    return (float(moments["mean"]), float(Moments(**moments).deviation)) if moments else (0.0, 1.0)


def _scales(state: State) -> State:
    """The part that says in which units the critics' weights predict."""
    return {name: state[name] for name in state.keys() & {"value_moments"}}


def _rows(values: Any, dtype: type = np.float32) -> np.ndarray:
    """A copy of [step, environment, entry] as [sample, entry]."""
    return np.array(values, dtype).reshape(-1, values.shape[-1])


def _one_hot(actions: np.ndarray, sizes: tuple[int, ...]) -> np.ndarray:
    """From [sample, choice] to each choice one-hot, side by side."""
    choices = [actions[:, [i]] == np.arange(size) for i, size in enumerate(sizes)]
    return np.hstack(choices, dtype=np.float32)
