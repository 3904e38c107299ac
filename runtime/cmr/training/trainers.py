"""What a step of each trainer learns from: demonstrations, rewards, or a teacher."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ....spec.kinds.cmr.settings import LmTraining, Warmup
from ..reader import LogitModel
from .data import TokenizedData
from .losses import Divergence, Example, Reference, backward, group_advantages
from .measuring import rewards_of
from .optimiser import Purpose, random_numbers, rows_at
from .sampling import Sampler


@dataclass(frozen=True)
class Supervised:
    reader: LogitModel
    demonstrations: Sequence[Example]
    warmup: Warmup

    def backward(self, step: int) -> dict[str, float]:
        total = len(self.demonstrations)
        rows = rows_at(step, batch=self.warmup.batch, total=total, seed=self.warmup.seed)
        return backward(self.reader, [self.demonstrations[row] for row in rows])


@dataclass(frozen=True)
class OnPolicy:
    """With a teacher it distils; without one it is GRPO.

    Each batch of samples serves one update, so GRPO's ratio is 1 and its clipping never acts.
    """

    sampler: Sampler
    material: TokenizedData
    training: LmTraining
    seed: int
    teacher: Reference | None
    anchor: Reference | None

    def backward(self, step: int) -> dict[str, float]:
        training, prompts = self.training, self.material.prompts
        rows = rows_at(step, batch=training.prompts_per_step, total=len(prompts), seed=self.seed)
        questions = [prompts[row] for row in rows]
        completions = self.sampler.sample(
            [question.tokens for question in questions],
            training.samples_per_prompt,
            random_numbers(self.seed, Purpose.SAMPLES, step),
        )
        rewards = rewards_of(self.material, questions, completions)
        advantages = np.zeros_like(rewards) if self.teacher else group_advantages(rewards)
        examples = [
            Example(question.tokens, completion, float(advantage))
            for question, group, row in zip(questions, completions, advantages, strict=True)
            for completion, advantage in zip(group, row, strict=True)
        ]
        divergences = [Divergence("teacher_kl", 1.0, self.teacher)] if self.teacher else []
        if self.anchor:
            divergences.append(Divergence("kl", training.kl, self.anchor))
        figures = backward(self.sampler.reader, examples, divergences, training.temperature)
        length = float(np.mean([len(example.completion) for example in examples]))
        return figures | {"reward": float(rewards.mean()), "completion_tokens": length}
