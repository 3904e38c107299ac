"""From a saved profile to its findings: exact where that can be, sampled otherwise."""

from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache, partial
from typing import Any

import jax
import numpy as np

from ...spec.errors import InputError
from ...spec.files import read_if_whole
from ...spec.records.verification import Exact, Learned, Record
from ..envs.wrappers.monitored import EnvState
from ..learners.ppo import PPO
from ..replay import stored_successes
from ..saved import SavedProfile
from ..training.collector import Collector
from ..training.compiled import CompiledCollector
from ..training.program import Program
from . import exact, learned
from .product import NotExactError, Policies, Product, explore, played_by
from .request import Request
from .siblings import Crossing
from .subject import Subject

_REPLAYED = 1000  # evaluation episodes
_ROUNDING_SHARE = 0.01  # of them may end otherwise, as another processor breaks a near tie
_BATCH = 512  # states for which the actors are compiled


def product_of(collector: CompiledCollector, policies: Sequence[Any]) -> Product:
    """The product of the game with its monitors, in which the agents follow these policies."""
    return explore(collector.game, collector.env.monitors, _on_states(collector, policies))


def _on_states(collector: CompiledCollector, policies: Sequence[Any]) -> Policies:
    program = _logits_and_masks(collector)

    def logits(states: np.ndarray, monitor_states: Sequence[np.ndarray]) -> Any:
        count, parts = len(states), []
        for start in range(0, count, _BATCH):
            rows = np.arange(start, start + _BATCH) % count  # repeats pad the last batch
            state, *monitors = (each[rows].astype(np.int32) for each in (states, *monitor_states))
            parts.append(jax.device_get(program(policies, state, tuple(monitors))))
        return jax.tree.map(lambda *blocks: np.concatenate(blocks)[:count], *parts)

    return logits


@lru_cache(maxsize=4)
def _logits_and_masks(collector: CompiledCollector) -> Program:
    """Each agent's logits and mask in a batch of states, by the functions that evaluation uses."""

    def at(policies: Sequence[Any], state: jax.Array, monitors: Any) -> Any:
        seen = collector.env.observe(EnvState(state, monitors, 0, {}))
        each = zip(
            collector.team.members, policies, collector.team.inputs(seen, None, None), strict=True
        )
        return [(member.logits(policy, inputs), inputs.mask) for member, policy, inputs in each]

    return Program(jax.vmap(at, (None, 0, 0)))


class Examiner(Subject):
    """A profile of a temporal study."""

    def __init__(
        self, saved: SavedProfile, collector: Collector, checkpoint: str, *, fresh_critic: bool
    ) -> None:
        """The collector's team has the settings with which responses train."""
        super().__init__(saved, collector, checkpoint)
        self.fresh_critic = fresh_critic and isinstance(self.team.learners[0], PPO)
        if saved.changes and isinstance(collector, CompiledCollector):
            self._check_game()

    def findings(self, request: Request) -> Iterator[Record]:
        why_not_exact = None
        if request.solve:
            if isinstance(self._product, Product):
                yield from self._solve(self._product, request)
            else:
                why_not_exact = self._product
        if request.respond and (why_not_exact or request.always_learn):
            yield from self._learn(request, why_not_exact)
        solve = None
        if request.siblings.missing and isinstance(self._product, Product):
            solve = partial(self._satisfaction, self._product)
        yield from Crossing(self, request, solve).findings()

    @cached_property
    def _product(self) -> Product | str:
        """The product under the profile's policies, or why there is none."""
        if not isinstance(self.collector, CompiledCollector):
            return "a PettingZoo environment does not list its states"
        if any(agent.actions.is_continuous for agent in self.team):
            return "continuous actions cannot be listed"
        if reason := self.team.members[0].why_no_probabilities:
            return reason
        try:
            return product_of(self.collector, self.policies)
        except NotExactError as error:
            return str(error)

    def _satisfaction(self, product: Product, policies: Sequence[Any]) -> np.ndarray:
        assert isinstance(self.collector, CompiledCollector)
        return exact.satisfaction(played_by(product, _on_states(self.collector, policies)))

    def _solve(self, product: Product, request: Request) -> Iterator[Exact]:
        values = exact.satisfaction(product).tolist()
        for agent in (agent for agent in self.team if agent.name in request.solve):
            best = exact.best_response(product, agent.index)
            yield Exact(
                **self.stamp(agent.name),
                satisfaction=self.by_agent(values),
                best_response=max(best, values[agent.index]),  # rounding may have put it below
                nodes=len(product.accepting),
            )

    def _learn(self, request: Request, why_not_exact: str | None) -> Iterator[Learned]:
        bundle, steps, episodes = self.saved.bundle, request.steps, request.episodes
        seed = learned.fresh_seed(
            bundle["run_seed"], self.checkpoint, steps, episodes, cer=request.cer
        )
        kept = self.successes(self.policies, seed, episodes)
        for agent in (agent for agent in self.team if agent.name in request.respond):
            states, learner = self.saved.states_for(self.team), self.team.learners[agent.index]
            if self.fresh_critic and isinstance(learner, PPO):
                saved = states[agent.index], self.saved.exported[agent.name]
                states[agent.index] = learned.with_fresh_critics(learner, *saved, seed)
            policies = learned.respond(self.collector, agent.index, states, seed=seed, steps=steps)
            yield Learned(
                **self.trial(agent, kept, policies, seed),
                steps=steps,
                cer=request.cer,
                gamma=agent.training.gamma,
                fresh_critic=self.fresh_critic,
                why_not_exact=why_not_exact,
            )

    def _check_game(self) -> None:
        """An upgrade of studyctl may have changed a game's rules, which its episodes would show."""
        evaluation = read_if_whole(self.saved.folder / "evaluation.json")
        if not evaluation:
            return
        bits = stored_successes(evaluation, self.team)[:_REPLAYED]
        again = self.successes(self.policies, self.saved.bundle["run_seed"], len(bits))
        if (others := int((again != bits).any(1).sum())) > _ROUNDING_SHARE * len(bits):
            raise InputError(
                f"studyctl or its libraries have changed since this profile ran, and {others} of "
                f"its first {len(bits)} evaluation episodes now end otherwise. Verify it with the "
                "release that trained it."
            )
