"""The part of a manifest that every kind of study shares."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, JsonValue, Tag

from .execution import Execution
from .parsing.variables import PathText
from .planning.bounds import Bound
from .settings import Model

MAX_EPISODES = 1_000_000
TUNING_START = 1_000_000  # the suggested first tuning seed, which no `count` will grow into

Seed = Annotated[int, Field(ge=0, lt=2**31)]
Budget = Annotated[int, Field(ge=1, le=2_000_000_000)]
Episodes = Annotated[int, Field(ge=1, le=MAX_EPISODES)]
Names = Annotated[tuple[str, ...], Field(min_length=1)]


_PAIR: dict[str, Any] = {"minItems": 2, "maxItems": 2}


def _ordered(ends: tuple[float, ...]) -> tuple[float, ...]:
    if len(ends) != 2:
        raise ValueError("a range has 2 numbers; give the lowest and the highest, as in `[0, 500]`")
    low, high = ends
    if low >= high:
        raise ValueError(f"{low:g} is not below {high:g}; write a range as in `[0, 500]`")
    if math.isinf(4 * (high - low)):
        raise ValueError("this range is too wide to compute with; leave it out")
    return ends


# The lowest and the highest value that a metric could have on any seed.
Range = Annotated[tuple[float, ...], AfterValidator(_ordered), Field(json_schema_extra=_PAIR)]


class SeedRange(Model):
    """Consecutive seeds."""

    start: int = Field(default=0, ge=0, le=2_000_000_000, description="The first seed.")
    count: int = Field(ge=1, le=100_000_000, description="How many seeds.", examples=[10])
    until: Literal["decided"] | None = Field(
        default=None,
        description="Stop each arm once its comparisons are settled. `count` is then the most.",
    )


Seeds = Annotated[
    Annotated[tuple[Seed, ...], Field(min_length=1), Tag("list")]
    | Annotated[SeedRange, Tag("range")],
    Discriminator(lambda seeds: "range" if isinstance(seeds, dict | SeedRange) else "list"),
]


def seed_values(seeds: tuple[int, ...] | SeedRange | None) -> Sequence[int]:
    if isinstance(seeds, SeedRange):
        return range(seeds.start, seeds.start + seeds.count)
    return seeds or ()


class Selector(Model):
    """An arm of a task. A variant's name alone is short for {variant: NAME}."""

    variant: str | None = Field(default=None, description="By default the other arm's variant.")
    learner: str | None = Field(default=None, description="By default the other arm's learner.")


NamedArm = Annotated[
    Selector,
    BeforeValidator(
        lambda arm: {"variant": arm} if isinstance(arm, str) else arm,
        json_schema_input_type=str | Selector,
    ),
]


class ContrastEntry(Model):
    """A comparison beyond those with the control."""

    arm: NamedArm = Field(description="The arms to compare.", examples=["cer"])
    against: NamedArm = Field(description="What each is compared with.", examples=["no_cer"])
    task: str | None = Field(default=None, description="By default every task that has both.")


class Case(Model):
    """A task with a learner."""

    task: str = Field(description="A name under tasks.", examples=["stag_hunt"])
    learner: str | None = Field(default=None, description="By default the block's learners.")


class Block(Model):
    """Cases crossed with variants and seeds."""

    name: str = Field(description="For pilot.block and --only block=NAME.", examples=["main"])
    cases: Annotated[tuple[Case, ...], Field(min_length=1)] | None = Field(
        default=None, description="Pairs of task and learner. By default tasks × learners."
    )
    tasks: Names | None = Field(default=None, description="In place of cases. By default all.")
    learners: Names | None = Field(default=None, description="By default the manifest's.")
    variants: Names | None = Field(default=None, description="By default all.")
    seeds: Seeds | None = Field(default=None, description="By default the manifest's.")


class BasePilot(Model):
    """What the pilots of every kind have."""

    block: str | None = Field(default=None, description="By default the first.")
    budget: Budget = Field(default=4096, description="Training steps.")
    seed: Seed = Field(default=999_999, description="Must be none of the study's seeds.")


class Pilot(BasePilot):
    """A short run of each arm of a block. All must run through before any full profile starts."""

    episodes: Episodes = Field(default=16, description="Evaluation episodes.")


class Tuning(Model):
    """A grid from which each arm's settings are chosen, before it runs on the study's seeds."""

    seeds: Seeds = Field(
        description="On which every point runs. None may be the study's or the pilots'.",
        examples=[{"start": TUNING_START, "count": 5}],
    )
    grid: dict[str, Annotated[tuple[JsonValue, ...], Field(min_length=2)]] = Field(
        min_length=1,
        description="The values to try, by a dotted key that a variant could set. All "
        "combinations run.",
        examples=[{"training.lr": [1e-4, 3e-4, 1e-3]}],
    )


class Evaluation(Model):
    """The evaluation of the frozen policies."""

    episodes: Episodes = Field(default=1000, description="Episodes per profile.")


_Margin = Annotated[float, Field(gt=0)]
Margins = Annotated[
    Annotated[_Margin, Tag("one margin")]
    | Annotated[dict[str, _Margin], Field(min_length=1), Tag("by task")],
    Discriminator(lambda margin: "by task" if isinstance(margin, dict) else "one margin"),
]


class Families(Model):
    """The groups of profiles and contrasts within which error is controlled."""

    by: Literal["task", "study"] = Field(
        default="task", description="One family per task, or a single one named study."
    )
    delta: float = Field(default=0.05, ge=1e-12, lt=1, description="Error rate of a family.")
    bound: Bound = Field(default="clopper_pearson", description="The interval behind verdicts.")
    metric: str | None = Field(
        default=None, description="What arms are compared on. By default each task's first metric."
    )
    correction: Literal["bonferroni", "holm"] = Field(
        default="bonferroni",
        description="Correction of the tests on wins over a family's contrasts.",
    )
    margin: Margins | None = Field(
        default=None,
        description="Within which two means count as the same, in the metric's units: one "
        "number, or one by task. It needs a metric with a wider range. "
        "By default no means are called the same.",
        examples=[0.05],
    )
    sizes: dict[str, int] | None = Field(
        default=None, description="Profiles per family. If given, must equal the plan's counts."
    )

    def name_for(self, task: str) -> str:
        return task if self.by == "task" else "study"

    def margin_for(self, task: str) -> float | None:
        return self.margin.get(task) if isinstance(self.margin, dict) else self.margin


class _OneLearner(Model):
    """The learners of a kind that has no choice of them."""

    default: Model = Field(default_factory=Model)


class Manifest(Model):
    """The keys of every manifest. A kind's own model narrows `tasks`, each of which has a
    `budget`, and may narrow `learners` and `variants`."""

    version: Literal[1] = Field(default=1, description="Version of this grammar.")
    kind: Any = None
    name: str | None = Field(default=None, description="By default the file's name.")
    output: PathText | None = Field(
        default=None,
        description="Results folder, relative to the working directory. By default exports/NAME.",
    )
    seeds: Seeds | None = Field(
        default=None,
        description="Training seeds. Required unless every block has its own.",
        examples=[[0, 1, 2]],
    )
    tasks: dict[str, Any]
    learners: _OneLearner = Field(default_factory=_OneLearner)
    variants: dict[str, Model] = Field(default_factory=lambda: {"default": Model()}, min_length=1)
    varies: tuple[str, ...] = Field(
        default=(), description="The keys, such as training.lr, that variants may change."
    )
    control: NamedArm | None = Field(
        default=None, description="What each arm is compared with, on the same task and seeds."
    )
    contrasts: tuple[ContrastEntry, ...] = Field(
        default=(), max_length=100, description="Further comparisons."
    )
    blocks: Annotated[tuple[Block, ...], Field(min_length=1)] = Field(
        default_factory=lambda: (Block.model_construct(name="main"),),
        description="What to run, in order. By default tasks × learners × variants.",
    )
    pilot: Pilot | None = Field(default=None, description="By default there is none.")
    tuning: Tuning | None = Field(default=None, description="By default there is none.")
    evaluation: Evaluation = Field(default_factory=Evaluation.model_construct)
    families: Families = Field(default_factory=Families.model_construct)
    execution: Execution = Field(default_factory=Execution.model_construct)

    @property
    def all_learners(self) -> dict[str, Model]:
        """The settings of every learner that a block may name: the built-in ones, then users'."""
        return vars(self.learners) | (self.learners.model_extra or {})

    @property
    def stopping_blocks(self) -> dict[str, tuple[str | int, ...]]:
        """The blocks whose seeds run `until: decided`, each with the place that says so."""
        return {
            block.name: (*(("blocks", index) if block.seeds else ()), "seeds", "until")
            for index, block in enumerate(self.blocks)
            if isinstance(seeds := block.seeds or self.seeds, SeedRange) and seeds.until
        }

    @property
    def listed_learners(self) -> list[str]:
        """The names that are written under `learners`, in the order of `all_learners`."""
        return [name for name in self.all_learners if name in self.learners.model_fields_set]
