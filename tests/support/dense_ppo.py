"""The update in its plain form: dense Flax networks, optax, and Python loops over streams."""

from functools import partial
from types import SimpleNamespace

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax


class Mlp(nn.Module):
    sizes: tuple[int, ...]

    @nn.compact
    def __call__(self, x):
        for size in self.sizes[:-1]:
            x = nn.tanh(nn.Dense(size)(x))
        return nn.Dense(self.sizes[-1])(x)


@jax.jit
def forward(weights, x):
    sizes = tuple(len(weights[f"Dense_{i}"]["bias"]) for i in range(len(weights)))
    return Mlp(sizes).apply({"params": weights}, x)


def optimiser(training, lr):
    adam = optax.adam(lr, training.adam_beta1, training.adam_beta2, training.adam_epsilon)
    return optax.chain(optax.clip_by_global_norm(training.max_grad_norm), adam)


def raw_rollout(agent, trajectory):
    """What happened, without the rewards: this module works those out itself."""
    trajectory = jax.device_get(trajectory)
    inputs, last = trajectory.inputs, trajectory.last_inputs
    seen = jax.tree.map(
        lambda a, b: np.concatenate([a, b[None]]), inputs.observation, last.observation
    )
    log_pi = np.asarray(jax.nn.log_softmax(trajectory.extras["logits"]))
    return SimpleNamespace(
        observation=np.asarray(agent.layout.expand(seen) if agent.layout else seen),
        mask=None if inputs.mask is None else np.concatenate([inputs.mask, last.mask[None]]),
        monitor=inputs.monitor_state,
        labels=trajectory.letter,
        done=trajectory.done,
        action=trajectory.action,
        log_prob=np.take_along_axis(log_pi, trajectory.action, -1)[..., 0],
        other_actions=np.concatenate([other.action for other in trajectory.others], -1),
    )


def streams_of(monitor, rollout, env, cer):
    """(states, rewards, valid) for the factual stream, then for each starting state."""

    def follow(first, restart):
        states, rewards = [first], []
        for letter, done in zip(rollout.labels[:, env], rollout.done[:, env], strict=True):
            after = monitor.transitions[states[-1], letter]
            rewards.append(float(done and monitor.accepting[after]))
            states.append(restart if done else after)
        return states, rewards

    kept = [follow(rollout.monitor[0, env], 0)]
    streams = [(*kept[0], True)]
    for state in range(monitor.num_states if cer else 0):
        stream = follow(state, state)
        streams.append((*stream, stream not in kept))
        kept.append(stream)
    return streams


def samples_of(agent, settings, params, rollout, potential, others_sizes):
    """Arrays over samples, ordered by step, then stream, then environment."""
    steps, envs = rollout.done.shape
    columns = []
    for env in range(envs):
        base, part = rollout.observation[:, env], []
        streams = streams_of(agent.monitor, rollout, env, settings.cer.enabled)
        for number, stream in enumerate(streams):
            found = _stream(
                agent, settings, params, rollout, env, base, stream, potential, others_sizes
            )
            part.append(found | {"factual": np.full(steps, number == 0)})
        columns.append(jax.tree.map(lambda *x: np.stack(x, 1), *part))
    samples = jax.tree.map(lambda *x: np.stack(x, 2).reshape(-1, *x[0].shape[2:]), *columns)
    factual_only = settings.cer.update_mode == "critic_only"
    return samples | {"actor": samples["factual" if factual_only else "valid"]}


def _stream(agent, settings, params, rollout, env, base, stream, potential, others_sizes):
    training, cer, monitor = settings.training, settings.cer, agent.monitor
    states, reward, valid = np.array(stream[0]), np.array(stream[1]), stream[2]
    steps, t = len(reward), np.arange(len(reward))
    shown = np.eye(monitor.num_states)[states] if monitor.one_hot else states[:, None]
    x = np.concatenate([base, shown], 1).astype(np.float32)
    action, going = rollout.action[:, env, 0], ~rollout.done[:, env]
    allowed = np.ones((steps + 1, agent.actions.width), bool)
    if rollout.mask is not None:
        allowed = rollout.mask[:, env]
    log_pi = np.asarray(jax.nn.log_softmax(np.where(allowed, forward(params["actor"], x), -1e9)))
    critic = np.asarray(forward(params["critic"], x), float)
    after = monitor.transitions[states[:-1], rollout.labels[:, env]]
    reward = reward + training.gamma * going * potential[after] - potential[states[:-1]]
    ratio = np.exp(log_pi[t, action] - rollout.log_prob[:, env])
    on_policy = states[:-1] == rollout.monitor[:, env]
    np.testing.assert_allclose(ratio[on_policy], 1, atol=1e-3)
    ratio[on_policy] = 1
    rho = trace = np.ones(steps)
    if cer.update_mode == "corrected":
        rho, trace = np.minimum(cer.ratio_cap, ratio), np.minimum(cer.trace_cap, ratio)
    discount, lam, column = training.gamma * going, training.gae_lambda, np.zeros(steps, int)
    if critic.shape[1] == 1:
        value = critic[:, 0]
        target, advantage = value.copy(), np.zeros(steps)
        for i in reversed(t):
            delta = rho[i] * (reward[i] + discount[i] * value[i + 1] - value[i])
            target[i] += delta + discount[i] * lam * trace[i] * (target[i + 1] - value[i + 1])
            mixed = (1 - lam) * value[i + 1] + lam * target[i + 1]
            advantage[i] = reward[i] + discount[i] * mixed - value[i]
        target = target[:-1]
    else:
        q = critic.reshape(steps + 1, agent.actions.width, -1)
        mean_q = (np.exp(q) / np.exp(q).sum(-1, keepdims=True) * q).sum(-1)
        value = (np.exp(log_pi) * mean_q).sum(-1)
        advantage, target = mean_q[t, action] - value[:-1], reward + discount * value[1:]
        others = np.ravel_multi_index(rollout.other_actions[:, env].T, others_sizes, order="F")
        column = action * q.shape[2] + others
    return {
        "x": x[:-1], "allowed": allowed[:-1], "action": action, "old": log_pi[t, action],
        "ratio": ratio, "weight": rho, "advantage": advantage, "value": value[:-1],
        "target": target, "column": column, "valid": np.full(steps, valid),
    }  # fmt: skip


def mean(x, mask):
    return (x * mask).sum() / jnp.maximum(mask.sum(), 1)


def actor_terms(weights, s, mask, weight, clip):
    log_pi = jax.nn.log_softmax(jnp.where(s["allowed"], forward(weights, s["x"]), -1e9))
    ratio = jnp.exp(log_pi[jnp.arange(len(mask)), s["action"]] - s["old"])
    centred = s["advantage"] - mean(s["advantage"], mask)
    a = centred / jnp.sqrt(mean(centred**2, mask) + 1e-8)
    surrogate = jnp.minimum(ratio * a, jnp.clip(ratio, 1 - clip, 1 + clip) * a)
    return -mean(weight * surrogate, mask), mean(-(jnp.exp(log_pi) * log_pi).sum(-1), mask)


def loss(params, s, training):
    actor, entropy = actor_terms(params["actor"], s, s["actor"], s["weight"], training.clip)
    outputs = forward(params["critic"], s["x"])
    value = outputs[jnp.arange(len(outputs)), s["column"]]
    error = (value - s["target"]) ** 2
    if outputs.shape[1] == 1:
        clipped = s["value"] + jnp.clip(value - s["value"], -training.clip, training.clip)
        error = jnp.maximum(error, (clipped - s["target"]) ** 2)
    critic = 0.5 * mean(error, s["valid"])
    return actor + training.value_weight * critic - training.entropy_weight * entropy


@partial(jax.jit, static_argnums=(3, 4, 5))
def step(params, opt_state, minibatch, training, lr, loss):
    value, gradient = jax.value_and_grad(loss)(params, minibatch, training)
    change, opt_state = optimiser(training, lr).update(gradient, opt_state)
    return optax.apply_updates(params, change), opt_state, value


def update(params, opt_state, samples, order, training, lr, loss=loss):
    values = []
    for chosen in np.asarray(order):
        minibatch = {name: column[chosen] for name, column in samples.items()}
        params, opt_state, value = step(params, opt_state, minibatch, training, lr, loss)
        values.append(value)
    return params, opt_state, np.mean(values)
