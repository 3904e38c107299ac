"""Agents, rollouts and a small constrained game for the tests of CPO."""

import numpy as np
import torch
from scipy.special import softmax
from studyctl.runtime.envs.features import Features
from studyctl.runtime.learners.cpo import ConstrainedAgent
from studyctl.runtime.learners.rollout import Rollout
from studyctl.spec.settings import Training
from torch.autograd.functional import hessian, jacobian
from torch.distributions import Categorical, kl_divergence


def make_agent(settings, *, limit=0.25, inputs=5, sizes=(3, 2), seed=0, index=0, **training):
    return ConstrainedAgent(
        settings,
        Training(**{"num_envs": 4, **training}),
        cost_limit=limit,
        observation_size=inputs,
        action_sizes=sizes,
        seed=seed,
        index=index,
    )


def make_rollout(*, observation, final_observation, **fields):
    return Rollout(
        **dict.fromkeys(Rollout._fields)
        | fields
        | {
            "observation": Features.plain(observation),
            "final_observation": Features.plain(final_observation),
        }
    )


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
        "final_observation": table[random.integers(states, size=shape)],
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


def plain_forward(network, parameters, inputs):
    *hidden, last = [(kernel, bias[:, 0]) for kernel, bias in network.split(parameters)]
    for layer in hidden:
        inputs = torch.nn.functional.linear(inputs, *layer).tanh()
    return torch.nn.functional.linear(inputs, *last)


class PlainActor:
    """The surrogates and the KL divergence by torch.distributions and autograd, in float64."""

    def __init__(self, network, rollout, sizes, advantages):
        self.network, self.sizes, self.advantages = network, sizes, advantages
        self.inputs, self.mask, self.action = (
            torch.tensor(each).flatten(0, 1)
            for each in (rollout.observation.dense, rollout.mask, rollout.action)
        )
        self.start = network.parameters.double().clone()
        self.old = self.policies(self.start)

    def policies(self, parameters):
        logits = plain_forward(self.network, parameters, self.inputs.double())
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
            final_observation=self.SEEN[now + 1],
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
