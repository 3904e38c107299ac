"""One agent's networks, and their update from a rollout."""

from typing import Any

import jax
import numpy as np
import torch
from torch import Tensor

from ....spec.kinds.safety.learners import Cpo, Icpo
from ....spec.settings import Training
from ...networks.folded.weights import DenseWeights, orthogonal
from ...training.checkpoint import require_finite
from ...training.keys import Purpose, host_generator
from ..rollout import Rollout
from .experience import Experience, advantages, finished_totals
from .mlp import Distinct, Mlp
from .policy import LocalPolicy
from .predictor import FailurePredictor
from .regression import Regressor
from .step import conjugate_gradient, constrained_step, line_search

_TOTALS = ("episode_cost", "shaped_episode_cost", "episode_length")


class ConstrainedAgent:
    """CPO, or ICPO if the settings are `Icpo`. Only the first weights are random."""

    def __init__(
        self,
        settings: Cpo,
        training: Training,
        *,
        cost_limit: float,
        observation_size: int,
        action_sizes: tuple[int, ...],
        seed: int,
        index: int,
    ) -> None:
        # Each worker has one core, and the order of a sum must not depend on the machine's count.
        torch.set_num_threads(1)
        self.settings, self.training = settings, training
        self.cost_limit, self.action_sizes = cost_limit, action_sizes
        random = host_generator(seed, Purpose.WEIGHTS, index)

        def weights(outputs: int, gain: float) -> DenseWeights:
            return orthogonal(random, (observation_size, *settings.hidden, outputs), gain)

        self.actor = Mlp(weights(sum(action_sizes), 0.01))
        # The cost critic starts at 0, so that nothing holds the actor back until a cost is seen.
        self.critics = {
            name: Regressor(weights(1, gain), settings.critic_lr, settings.critic_steps)
            for name, gain in {"critic": 1.0, "cost_critic": 0.0}.items()
        }
        self.regressors = dict(self.critics)
        self.predictor = None
        if isinstance(settings, Icpo):
            self.predictor = FailurePredictor(settings, random, observation_size, action_sizes)
            self.regressors["predictor"] = self.predictor
        # The collector's totals cannot serve: ICPO's cost is known only after the rollout.
        self.partial_totals = torch.zeros(training.num_envs, len(_TOTALS))
        # Over the episodes of the last rollout in which any ended.
        self.mean_totals = torch.zeros(len(_TOTALS), dtype=torch.float64)

    def actor_weights(self) -> DenseWeights:
        """A tanh MLP whose outputs are the logits of all choices, side by side."""
        return self.actor.weights()

    @torch.inference_mode()
    def update(self, rollout: Rollout) -> dict[str, float]:
        """Learn from a rollout that the current actor played, and return diagnostics."""
        experience = Experience.of(rollout, self.action_sizes)
        cost, report = experience.cost, {}
        if self.predictor:
            cost, report["predictor_loss"] = self.predictor.shape(experience)
        report |= self._count_episodes(experience, cost)
        distinct = Distinct.of(np.hstack([experience.observation, experience.allowed]))
        estimates, losses = self._update_critics(experience, cost, distinct)
        centred = estimates - estimates.mean(0)
        # The cost's advantage keeps its scale, which is that of the constraint.
        centred[:, 0] /= centred[:, 0].std(correction=0) + 1e-8
        policy = LocalPolicy(self.actor, self.action_sizes, experience, distinct, centred)
        report |= losses | self._update_actor(policy, report["constraint"])
        require_finite(np.array(list(report.values())), "the losses")
        return report

    def forget_partial_episodes(self) -> None:
        """For when the environments start afresh, as after a resume."""
        self.partial_totals.zero_()

    def export(self) -> dict[str, Any]:
        networks = {"actor": self.actor, **self.regressors}
        return {
            "params": {name: network.weights() for name, network in networks.items()},
            "constraint": np.array(self._constraint()),
        }

    def state(self) -> dict[str, Any]:
        """A copy of all that later updates depend on."""
        return jax.tree.map(lambda tensor: tensor.numpy().copy(), self._tensors())

    def load_state(self, state: dict[str, Any]) -> None:
        tensors = self._tensors()
        if jax.tree.map(np.shape, state) != jax.tree.map(np.shape, tensors):
            raise ValueError("the saved state is that of an agent with other settings or spaces")
        require_finite(state, "the checkpoint's parameters")
        jax.tree.map(lambda tensor, saved: tensor.copy_(torch.tensor(saved)), tensors, state)

    def _tensors(self) -> dict[str, Any]:
        return {
            "actor": self.actor.parameters,
            **{name: regressor.tensors() for name, regressor in self.regressors.items()},
            "partial_totals": self.partial_totals,
            "mean_totals": self.mean_totals,
        }

    def _constraint(self) -> float:
        """The excess of cost over the limit per step, or 0 until an episode has ended."""
        _, cost, length = self.mean_totals.tolist()
        return (cost - self.cost_limit) / length if length else 0.0

    def _count_episodes(self, experience: Experience, cost: np.ndarray) -> dict[str, float]:
        values = np.stack([experience.cost, cost, np.ones_like(cost)], -1)
        partial, totals = finished_totals(self.partial_totals.numpy(), values, experience.done)
        self.partial_totals.copy_(_tensor(partial))
        if episodes := float(experience.done.sum()):
            self.mean_totals.copy_(_tensor(totals).double() / episodes)
        means = dict(zip(_TOTALS, self.mean_totals.tolist(), strict=True))
        return {"episodes": episodes, **means, "constraint": self._constraint()}

    def _update_critics(
        self, experience: Experience, cost: np.ndarray, distinct: Distinct
    ) -> tuple[Tensor, dict[str, float]]:
        """The advantages [sample, (reward, cost)] and squared errors from before the fit."""
        signals = np.stack([experience.reward, cost], -1)
        inputs = torch.from_numpy(experience.observation[distinct.first])
        values = self._values(inputs)[distinct.group]
        next_values = self._values(torch.from_numpy(experience.final_observation))
        estimates = advantages(
            signals,
            values.numpy().reshape(signals.shape),
            next_values.numpy().reshape(signals.shape),
            experience.terminated,
            experience.truncated,
            self.training.gamma,
            np.array([self.training.gae_lambda, self.settings.cost_gae_lambda], np.float32),
        )
        estimates = _tensor(estimates).view(values.shape)
        targets = distinct.parts_of_mean(values + estimates).split(1, 1)
        for critic, target in zip(self.critics.values(), targets, strict=True):
            critic.fit(inputs, distinct.share, target)
        losses = zip(self.critics, estimates.square().mean(0).tolist(), strict=True)
        return estimates, {f"{name}_loss": loss for name, loss in losses}

    def _values(self, inputs: Tensor) -> Tensor:
        return torch.cat([critic(inputs) for critic in self.critics.values()], 1)

    def _update_actor(self, policy: LocalPolicy, constraint: float) -> dict[str, float]:
        settings = self.settings

        def damped(direction: Tensor) -> Tensor:
            return policy.fisher_product(direction).add_(direction, alpha=settings.damping)

        def solve(target: Tensor) -> Tensor:
            return conjugate_gradient(damped, target, settings.cg_steps)

        reward_gradient, cost_gradient = policy.gradients()
        case, step = constrained_step(
            reward_gradient, cost_gradient, constraint, solve, settings.max_kl
        )
        fraction, change = line_search(
            lambda fraction: policy.change(fraction * step), case, constraint, settings
        )
        if fraction:
            self.actor.parameters.add_(fraction * step)
        return {
            "case": float(case),
            "step_fraction": fraction,
            "kl": change.kl,
            "reward_surrogate_change": change.reward,
            "cost_surrogate_change": change.cost,
            "entropy": policy.entropy(),
        }


def _tensor(array: jax.Array) -> Tensor:
    return torch.from_numpy(np.array(array))
