"""Measurements on held-out twins and prompts. They are raw: only reports judge them."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import expit

from ..calls import count_calls
from ..logit_model import LogitModel
from ..margins import read_margins
from ..tree import Tokens
from .data import EncodedPrompt, TokenizedData
from .sampling import Sampler

Margins = dict[str, dict[str, Any]]  # {family: {"pos": [twins], "neg": [twins] or None}}


def twin_margins(lm: LogitModel, data: TokenizedData) -> Margins:
    found = {}
    for name, family in data.held_out_twins.items():
        lm.expect_reuse(family.sides)
        margins = read_margins(lm, family.sides, family.tokens)
        if not margins.isfinite().all():
            raise FloatingPointError(f"The margins of the family {name} are not finite.")
        pos, neg = margins[: len(family.pos)], margins[len(family.pos) :]
        found[name] = {"pos": pos.tolist(), "neg": neg.tolist() or None}
    return found


def margin_curves(points: Sequence[Margins], data: TokenizedData) -> dict[str, Any]:
    """Each family's mean common margin and call rates, as lists over the measured `points`."""
    curves = {}
    for name, family in data.held_out_twins.items():
        pos = np.array([point[name]["pos"] for point in points])
        neg = np.array([point[name]["neg"] for point in points]) if family.neg else None
        curves[name] = {
            "common": (pos if neg is None or family.pos_only else pos + neg).mean(1).tolist(),
            "needed": expit(pos).mean(1).tolist(),
            "hallucinated": None if neg is None else expit(neg).mean(1).tolist(),
        }
    return curves


def rewards_of(
    data: TokenizedData, asked: Sequence[EncodedPrompt], completions: Sequence[Sequence[Tokens]]
) -> np.ndarray:
    """The reward of each completion of each prompt, [prompts, samples]."""
    return np.array(
        [
            [data.reward(data.text_of(completion), prompt.row) for completion in group]
            for prompt, group in zip(asked, completions, strict=True)
        ]
    )


def measure_behaviour(
    sampler: Sampler, data: TokenizedData, samples: int, rng: np.random.Generator
) -> dict[str, Any]:
    """Sample each held-out prompt for its mean `reward`, its `skill` and the `opening` counts.

    Skill is the reward with the call's opening forced, where a call is right, so that it ignores
    the propensity. On a prompt that lists no `calls` it is the reward of the free samples.
    """
    asked = data.held_out_prompts
    to_call = [prompt for prompt in asked if prompt.forced]
    prompts = [each.tokens for each in asked] + [each.tokens + each.forced for each in to_call]
    completions = sampler.sample(prompts, samples, rng)
    free = completions[: len(asked)]
    opened = [
        [prompt.forced + each for each in group]
        for prompt, group in zip(to_call, completions[len(asked) :], strict=True)
    ]
    rewards = rewards_of(data, asked, free).mean(1).tolist()
    forced = (float(row.mean()) for row in rewards_of(data, to_call, opened))
    counts: Counter[str] = Counter()
    for prompt, group in zip(asked, free, strict=True):
        counts += count_calls(group, prompt.call, data.text_of, data.stop_tokens)
    return {
        "skill": [
            next(forced) if prompt.forced else reward
            for prompt, reward in zip(asked, rewards, strict=True)
            if prompt.row.calls != []
        ],
        "reward": rewards,
        "opening": {key: counts[key] for key in ("samples", "calls", "opened", "strays")},
    }
