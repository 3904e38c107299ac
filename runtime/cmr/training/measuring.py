"""Measurements on held-out twins and prompts. They are raw: only reports judge them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import expit

from ..margins import read_margins
from ..reader import LogitModel
from ..tree import Tokens
from .data import Question, TokenizedData
from .reward import CALL_TAG
from .sampling import Sampler

Margins = dict[str, dict[str, Any]]  # by family, then by side


def twin_margins(reader: LogitModel, material: TokenizedData) -> Margins:
    found = {}
    for name, family in material.measured.items():
        reader.remember(family.sides)
        margins = read_margins(reader, family.sides, family.token)
        if not margins.isfinite().all():
            raise FloatingPointError(f"The margins of the family {name} are not finite.")
        pos, neg = margins[: len(family.pos)], margins[len(family.pos) :]
        found[name] = {"pos": pos.tolist(), "neg": neg.tolist() or None}
    return found


def curve_of(points: Sequence[Margins], material: TokenizedData) -> dict[str, Any]:
    """Each family's mean common margin and call rates at each point."""
    curves = {}
    for name, family in material.measured.items():
        pos = np.array([point[name]["pos"] for point in points])
        neg = np.array([point[name]["neg"] for point in points]) if family.neg else None
        curves[name] = {
            "common": (pos if neg is None or family.pos_only else pos + neg).mean(1).tolist(),
            "needed": expit(pos).mean(1).tolist(),
            "hallucinated": None if neg is None else expit(neg).mean(1).tolist(),
        }
    return curves


def rewards_of(
    material: TokenizedData, questions: Sequence[Question], completions: Sequence[Sequence[Tokens]]
) -> np.ndarray:
    """A row for each question."""
    return np.array(
        [
            [material.reward(material.text_of(completion), question.row) for completion in group]
            for question, group in zip(questions, completions, strict=True)
        ]
    )


def behaviour(
    sampler: Sampler, material: TokenizedData, samples: int, rng: np.random.Generator
) -> dict[str, Any]:
    """The skill is the reward once the call is opened, so the propensity does not count twice."""
    questions, opener = material.held_out_prompts, material.opener
    to_call = [question for question in questions if question.row.calls != []]
    prompts = [each.tokens for each in questions] + [(*each.tokens, opener) for each in to_call]
    completions = sampler.sample(prompts, samples, rng)
    free = completions[: len(questions)]
    opened = [[(opener, *each) for each in group] for group in completions[len(questions) :]]
    calls = [
        completion
        for group in free
        for completion in group
        if opener in completion or CALL_TAG in material.text_of(completion)
    ]
    return {
        "skill": [float(row.mean()) for row in rewards_of(material, to_call, opened)],
        "reward": rewards_of(material, questions, free).mean(1).tolist(),
        "opening": {
            "samples": len(questions) * samples,
            "calls": len(calls),
            "opened": sum(completion[0] == opener for completion in calls),
        },
    }
