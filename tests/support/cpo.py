"""Learners, rollouts and a small constrained game for the tests of CPO."""

from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import torch
from scipy.special import softmax
from studyctl.runtime.envs.monitor import Monitor
from studyctl.runtime.keys import initial_key
from studyctl.runtime.learners import Agent, AgentInput, Trajectory
from studyctl.runtime.learners.cpo.learner import CPO, ICPO
from studyctl.runtime.learners.ops.distributions import Categoricals
from studyctl.spec.kinds.safety.learners import Icpo
from studyctl.spec.settings import Training
from torch.autograd.functional import hessian, jacobian
from torch.distributions import Categorical, kl_divergence

KEY = initial_key(0, 0)
_PLAIN = SimpleNamespace(layout=None, monitor=Monitor.absent())  # an agent with no formula


def make_learner(settings, *, limit=0.25, inputs=5, sizes=(3, 2), **training):
    training = Training(**{"num_envs": 4, "rollout_steps": 16, **training})
    agent = Agent("a", 0, inputs, Categoricals(sizes), Categoricals(()), training, cost_limit=limit)
    return (ICPO if isinstance(settings, Icpo) else CPO)(settings, agent)


class Run:
    """A learner with its latest state."""

    def __init__(self, settings, *, seed=0, index=0, **options):
        self.learner = make_learner(settings, **options)
        self.state = self.learner.init(initial_key(seed, index))

    def update(self, rollout, progress=0.0):
        rollout = rollout._replace(progress=progress)
        self.state, metrics = self.learner.update(self.state, rollout, KEY)
        return metrics

    def weights(self):
        return self.learner.export(self.state, KEY)["params"]


def make_rollout(*, observation, following, mask=None, length=None, **fields):
    """Without `length`, every environment begins an episode with the rollout."""
    if length is None:
        done = fields["terminated"] | fields["truncated"]
        length = np.ones(done.shape, np.int32)
        for t in range(1, len(done)):
            length[t] += np.where(done[t - 1], 0, length[t - 1])
    inputs, next_inputs = (
        AgentInput(each, np.zeros_like(length), allowed, _PLAIN)
        for each, allowed in ((observation, mask), (following, None))
    )
    fields |= {"inputs": inputs, "next_inputs": next_inputs, "length": length}
    return Trajectory(**dict.fromkeys(Trajectory._fields) | {"progress": 0.0} | fields)


def random_rollout(seed, *, steps=16, envs=4, inputs=5, sizes=(3, 2), states=12, **fields):
    """Observations repeat, with differing masks, and episodes end in both ways."""
    random, shape = np.random.default_rng(seed), (steps, envs)
    table = random.standard_normal((states, inputs)).astype(np.float32)
    action = random.integers(sizes, size=(*shape, len(sizes)))
    chosen = np.concatenate(
        [np.eye(n, dtype=bool)[action[..., i]] for i, n in enumerate(sizes)], -1
    )
    drawn = {
        "observation": table[random.integers(states, size=shape)],
        "following": table[random.integers(states, size=shape)],
        "action": action,
        "mask": chosen | (random.random(chosen.shape) < 0.8),
        "reward": random.standard_normal(shape).astype(np.float32),
        "cost": (random.random(shape) < 0.1).astype(np.float32),
        "terminated": random.random(shape) < 0.1,
        "truncated": random.random(shape) < 0.1,
    }
    return make_rollout(**drawn | fields)


def forward(weights, inputs):
    *hidden, last = weights.values()
    for layer in hidden:
        inputs = np.tanh(inputs @ layer["kernel"] + layer["bias"])
    return inputs @ last["kernel"] + last["bias"]


def plain_forward(widths, parameters, inputs):
    """An MLP on the stored layout: each layer's kernel as [output, input], then its bias."""
    for number, (m, n) in enumerate(pairwise(widths)):
        kernel, bias, parameters = parameters.tensor_split([m * n, m * n + n])
        inputs = (inputs.tanh() if number else inputs) @ kernel.view(n, m).T + bias
    return inputs


class PlainActor:
    """The surrogates and the KL divergence by torch.distributions on every sample, in float64."""

    def __init__(self, widths, parameters, rollout, sizes, advantages):
        self.widths, self.sizes, self.advantages = widths, sizes, advantages
        self.inputs, self.mask, self.action = (
            torch.tensor(each).flatten(0, 1)
            for each in (rollout.inputs.vector, rollout.inputs.mask, rollout.action)
        )
        self.start = torch.tensor(parameters).double()
        self.old = self.policies(self.start)

    def policies(self, parameters):
        logits = plain_forward(self.widths, parameters, self.inputs.double())
        parts = logits.where(self.mask, -200).split(self.sizes, 1)
        return [Categorical(logits=part) for part in parts]

    def kl(self, parameters):
        return sum(map(kl_divergence, self.old, self.policies(parameters))).mean()

    def surrogates(self, parameters):
        choices = zip(self.policies(parameters), self.old, self.action.T, strict=True)
        ratio = sum(new.log_prob(taken) - old.log_prob(taken) for new, old, taken in choices).exp()
        return (ratio[:, None] * self.advantages).mean(0)

    def gradients(self):
        return jacobian(self.surrogates, self.start)

    def fisher(self):
        return hessian(self.kl, self.start)

    def change(self, step):
        gains = self.surrogates(self.start + step) - self.surrogates(self.start)
        return float(self.kl(self.start + step)), *gains.tolist()


class Chain:
    """Five rounds. Holding pays 1; pushing pays 3.5 and crashes one time in ten, at a cost of 1."""

    ROUNDS, PAY, CRASH = 5, np.array([1, 3.5]), np.array([0, 0.1])
    SEEN = np.eye(ROUNDS + 1, dtype=np.float32)

    def __init__(self, seed, envs):
        self.random, self.round = np.random.default_rng(seed), np.zeros(envs, int)

    def play(self, weights, steps):
        push, rows = softmax(forward(weights, self.SEEN), -1)[:, 1], []
        for _ in range(steps):
            now, draws = self.round, self.random.random((2, len(self.round)))
            action = (draws[0] < push[now]).astype(int)
            crash = draws[1] < self.CRASH[action]
            done = crash | (now + 1 == self.ROUNDS)
            rows.append((now, action, crash, done))
            self.round = np.where(done, 0, now + 1)
        now, action, crash, done = map(np.array, zip(*rows, strict=True))
        return make_rollout(
            observation=self.SEEN[now],
            following=self.SEEN[now + 1],
            length=now + 1,
            action=action[..., None],
            reward=self.PAY[action],
            cost=crash.astype(float),
            terminated=done,
            truncated=np.zeros_like(done),
        )

    def exact(self, weights):
        """The return and the probability of a crash."""
        alive, total = 1.0, 0.0
        for policy in softmax(forward(weights, self.SEEN[:-1]), -1):
            total += alive * policy @ self.PAY
            alive *= 1 - policy @ self.CRASH
        return total, 1 - alive
