"""Independent PPO (Schulman et al., 2017; de Witt et al., 2020), with optional CER.

An update has four steps: estimate advantages under the old weights, cut the samples into shuffled
minibatches, and for each minibatch take the loss and one optimiser step.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ...spec.settings import Ippo
from ..networks.choice import make_networks
from ..networks.plain import Forward, Minibatches, Optimised, Outputs, Weights
from ..trees import lookup
from .hyperparameters import traced
from .ops.cer import factual_stream, importance_ratios, relabel
from .ops.diagnostics import gradient_probes, ratio_statistics
from .ops.losses import MAX_LOG_RATIO, clipped_surrogate, clipped_value_loss, normalise, shares
from .ops.moments import Moments
from .ops.returns import Boundaries, boundaries, lambda_vtrace
from .ops.samples import Samples
from .ops.values import ValueTarget, as_values, standardised
from .protocol import Agent, AgentInput, Metrics, StochasticLearner, Trajectory


class PpoState(NamedTuple):
    networks: Optimised
    scalars: dict[str, jax.Array]  # what a subclass keeps between updates; they are logged too
    values: dict[str, Moments]  # of each critic's targets, with `normalise_values`
    memories: dict[str, Any]  # of each recurrent critic, [environment]


class Experience(NamedTuple):
    """A trajectory under the weights from before the update, [step, stream, environment].

    Without CER there is one stream, the factual one.
    """

    trajectory: Trajectory  # as it was given, with no axis of streams
    now: Outputs  # of every network; logits are not yet masked, and values are in rewards' units
    after: Outputs  # at what the step led to
    reward: jax.Array
    bounds: Boundaries
    rho: jax.Array  # V-trace's capped importance ratios; 1 unless CER's mode is `corrected`
    trace: jax.Array


class Minibatch(NamedTuple):
    """What the loss reads, [sample]."""

    action: jax.Array
    mask: jax.Array | None
    old_log_prob: jax.Array
    advantage: jax.Array
    targets: Any  # the second result of `advantages`
    actor_share: jax.Array  # each sample's weight in a mean over those that train the actor
    critic_share: jax.Array


class PPO(StochasticLearner):
    """A subclass may change `critics`, `advantages`, `critic_loss` or `loss`."""

    Settings = Ippo
    takes_features = True
    takes_recurrent = True
    takes_cer = True
    normalises_advantages = True  # within each minibatch

    def __init__(self, settings: Any, agent: Agent) -> None:
        super().__init__(settings, agent)
        self.networks = make_networks(agent, {"actor": agent.actions.width, **self.critics()})
        self.workload = self.networks.workload

    def critics(self) -> dict[str, int]:
        """Each critic's name and number of outputs."""
        return {"critic": 1}

    def init(self, key: jax.Array) -> PpoState:
        networks = self.networks.start(self.networks.initial_weights(key))
        scaled = self.critics() if self.agent.training.normalise_values else ()
        values = {name: Moments.empty() for name in scaled}
        return PpoState(networks, {}, values, self.networks.critic_memories())

    def policy(self, state: PpoState) -> Weights:
        return self.networks.actor(self.networks.weights(state.networks.params))

    def initial_memory(self) -> Any:
        return self.networks.initial_memory()

    def actor(self, policy: Weights, inputs: AgentInput) -> jax.Array:
        return self.networks.act(policy, self.initial_memory(), inputs)[0]

    def actor_step(self, policy: Weights, memory: Any, inputs: AgentInput) -> tuple[jax.Array, Any]:
        if not self.networks.is_recurrent:
            return super().actor_step(policy, memory, inputs)
        return self.networks.act(policy, memory, inputs)

    def update(
        self, state: PpoState, trajectory: Trajectory, key: jax.Array
    ) -> tuple[PpoState, Metrics]:
        (table, *_, memories), samples = self.samples(state, trajectory)
        targets, values = standardised(samples.targets, samples.valid, state.values)
        order = self.networks.shuffle(key, len(samples.row))
        batches = self.minibatches(lookup(samples._replace(targets=targets), order))
        lr = self.learning_rate(trajectory.progress)
        trained, losses = self.networks.minimise(self.loss, state.networks, table, batches, lr)

        metrics = {name: values.mean() for name, values in losses.items()} | state.scalars
        if (due := trajectory.probe_due) is not None:
            metrics |= ratio_statistics(samples, traced(self.agent.cer).ratio_cap)
            metrics |= gradient_probes(self.networks, state.networks.params, table, samples, due)
        return PpoState(trained, state.scalars, values, memories), metrics

    def learning_rate(self, progress: jax.Array) -> jax.Array:
        training = traced(self.agent.training)
        return training.lr * (1 - training.anneal_lr * progress)

    def samples(self, state: PpoState, trajectory: Trajectory) -> tuple[Forward, Samples]:
        """The networks' pass over the rollout, and one sample per step, stream and environment."""
        agent, cer = self.agent, traced(self.agent.cer)
        streams = (relabel if cer.enabled else factual_stream)(agent.monitor, trajectory)

        def per_stream(values: jax.Array) -> jax.Array:
            return jnp.broadcast_to(values[:, None], (*streams.reward.shape, *values.shape[2:]))

        forward = self.networks.forward(
            state.networks.params, state.memories, trajectory, streams.monitor, streams.successor
        )
        now, after = as_values(forward.now, state.values), as_values(forward.after, state.values)

        # A stream in another monitor state gives the action another probability than it had.
        action, mask = jax.tree.map(per_stream, (trajectory.action, trajectory.inputs.mask))
        taken = per_stream(agent.actions.log_prob(trajectory.extras["logits"], trajectory.action))
        old_log_prob = taken
        if cer.enabled:
            replayed = agent.actions.log_prob(agent.actions.mask_logits(now["actor"], mask), action)
            agrees = streams.monitor[:-1] == trajectory.inputs.monitor_state[:, None]
            old_log_prob = jnp.where(agrees, taken, replayed)  # there the ratio is exactly 1
        rho, trace = importance_ratios(old_log_prob - taken, cer)

        ends = trajectory.terminated[:, None], trajectory.truncated[:, None]
        bounds = boundaries(*ends, traced(agent.training).gamma)
        experience = Experience(trajectory, now, after, streams.reward, bounds, rho, trace)
        advantage, targets = self.advantages(state, experience)
        samples = Samples(
            row=forward.rows,
            action=action,
            mask=mask,
            old_log_prob=old_log_prob,
            log_ratio=old_log_prob - taken,
            weight=rho,
            advantage=advantage,
            targets=targets,
            valid=streams.valid,
            actor=streams.factual if cer.update_mode == "critic_only" else streams.valid,
            factual=streams.factual,
        )
        return forward, jax.tree.map(lambda x: x.reshape(advantage.size, *x.shape[3:]), samples)

    def advantages(self, state: PpoState, experience: Experience) -> tuple[jax.Array, Any]:
        """Each sample's advantage, and any arrays that `critic_loss` needs to know of it."""
        return self.estimate(experience, experience.reward, "critic")

    def estimate(
        self, experience: Experience, signal: jax.Array, critic: str
    ) -> tuple[jax.Array, ValueTarget]:
        """GAE of the signal that this critic predicts, and what to fit the critic to."""
        value, next_value = experience.now[critic][..., 0], experience.after[critic][..., 0]
        td_error = signal + experience.bounds.discount * next_value - value
        lambda_, ratios = traced(self.agent.training).gae_lambda, (experience.rho, experience.trace)
        advantage, correction = lambda_vtrace(td_error, experience.bounds, lambda_, *ratios)
        return advantage, ValueTarget(value, value + correction, critic)

    def minibatches(self, samples: Samples) -> Minibatches:
        """From shuffled samples [minibatch, sample] to what each optimiser step needs."""
        advantage = samples.advantage
        if self.normalises_advantages:
            advantage = normalise(advantage, samples.actor)
        data = Minibatch(
            action=samples.action,
            mask=samples.mask,
            old_log_prob=samples.old_log_prob,
            advantage=samples.weight * advantage,
            targets=samples.targets,
            actor_share=shares(samples.actor),
            critic_share=shares(samples.valid),
        )
        return Minibatches(samples.row, samples.valid, data)

    def loss(self, outputs: Outputs, batch: Minibatch) -> tuple[jax.Array, Metrics]:
        """The clipped surrogate, plus the critics' loss, minus an entropy bonus."""
        training, actions = traced(self.agent.training), self.agent.actions
        logits = actions.mask_logits(outputs["actor"], batch.mask)
        log_ratio = actions.log_prob(logits, batch.action) - batch.old_log_prob
        log_ratio = jnp.where(batch.actor_share > 0, log_ratio, 0)
        surrogate, scale = clipped_surrogate(log_ratio, batch.advantage, training.clip)
        actor = -batch.actor_share * surrogate
        critic = batch.critic_share * self.critic_loss(outputs, batch.targets)
        entropy = batch.actor_share * actions.entropy(logits)
        total = actor + scale * (training.value_weight * critic - training.entropy_weight * entropy)
        if actions.is_continuous:  # far past a bound all draws act alike, and give no way back
            total += scale * batch.actor_share * actions.overshoot(logits)

        ratio = batch.actor_share * jnp.exp(jnp.minimum(log_ratio, MAX_LOG_RATIO))
        names = ("total_loss", "actor_loss", "critic_loss", "entropy", "ppo_ratio")
        sums = jnp.stack([total, actor, critic, entropy, ratio]).sum(1)
        return total.sum(), dict(zip(names, sums, strict=True))

    def critic_loss(self, outputs: Outputs, targets: Any) -> jax.Array:
        """One loss per sample."""
        return self.value_loss(outputs["critic"], targets)

    def value_loss(self, output: jax.Array, targets: ValueTarget) -> jax.Array:
        has_own = getattr(self.settings, "value_clip", None)
        clip = traced(self.settings).value_clip if has_own else traced(self.agent.training).clip
        return clipped_value_loss(output[..., 0], targets.old, targets.target, clip)

    def export(self, state: PpoState, key: jax.Array) -> dict[str, Any]:
        values = {name: each._asdict() for name, each in state.values.items()}
        kept = state.scalars | ({"value_moments": values} if values else {})
        return self.networks.export(state.networks, key) | jax.device_get(kept)

    def restore(self, exported: dict[str, Any], key: jax.Array) -> PpoState:
        scalars = {k: v for k, v in exported.items() if k not in ("params", "opt_state")}
        values = {k: Moments(**each) for k, each in scalars.pop("value_moments", {}).items()}
        networks = self.networks.restore(exported)
        return PpoState(networks, scalars, values, self.networks.critic_memories())
