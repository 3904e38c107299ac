"""An experiment to replace with your own: an epsilon-greedy agent on a Bernoulli bandit."""

import random
from typing import Any


def main(seed: int, epsilon: float, pulls: int, run: Any) -> dict[str, float]:
    rng = random.Random(seed)
    odds = [rng.random() for _ in range(10)]  # variants of a seed face the same levers
    tries, means, total = [0] * 10, [0.0] * 10, 0
    for pull in range(1, pulls + 1):
        lever = rng.randrange(10) if rng.random() < epsilon else means.index(max(means))
        reward = rng.random() < odds[lever]
        tries[lever] += 1
        means[lever] += (reward - means[lever]) / tries[lever]
        total += reward
        if pull % 20 == 0:
            run.log(pull, reward=total / pull)
    return {"reward": total / pulls}
