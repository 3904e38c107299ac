"""From a saved profile to its findings: exact where that can be, learned otherwise."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from time import process_time
from typing import Any

import jax
import numpy as np

from ...spec.errors import InputError
from ...spec.files import read_if_whole
from ...spec.records.verification import Exact, Finding, Learned
from ..envs.wrappers.monitored import EnvState
from ..learners.ppo import PPO
from ..replay import stored_successes
from ..saved import SavedProfile
from ..training.collector import Collector
from ..training.compiled import CompiledCollector
from ..training.evaluation import evaluate
from ..training.program import Program
from . import exact, learned
from .product import NotExactError, Product, explore
from .request import Request

_REPLAYED = 1000  # evaluation episodes
_ROUNDING_SHARE = 0.01  # of them may end otherwise, as another processor breaks a near tie
_BATCH = 512  # states for which the actors are compiled


def product_of(collector: CompiledCollector, policies: Sequence[Any]) -> Product:
    """The product of the game with its monitors, in which the agents follow these policies."""
    program = _logits_and_masks(collector)

    def logits(states: np.ndarray, monitor_states: Sequence[np.ndarray]) -> Any:
        count, parts = len(states), []
        for start in range(0, count, _BATCH):
            rows = np.arange(start, start + _BATCH) % count  # repeats pad the last batch
            state, *monitors = (each[rows].astype(np.int32) for each in (states, *monitor_states))
            parts.append(jax.device_get(program(policies, state, tuple(monitors))))
        return jax.tree.map(lambda *blocks: np.concatenate(blocks)[:count], *parts)

    return explore(collector.game, collector.env.monitors, logits)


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


class Examiner:
    def __init__(
        self, saved: SavedProfile, collector: Collector, checkpoint: str, *, fresh_critic: bool
    ) -> None:
        """The collector's team has the settings with which responses train."""
        self.saved, self.collector, self.team = saved, collector, collector.team
        self.checkpoint = checkpoint
        self.fresh_critic = fresh_critic and isinstance(self.team.learners[0], PPO)
        self._check_agents()
        self.policies = saved.policies_for(self.team)
        if saved.changes and isinstance(collector, CompiledCollector):
            self._check_game()
        self._clock = process_time()

    def findings(self, request: Request) -> Iterator[Finding]:
        why_not_exact = None
        if request.solve:
            try:
                yield from self._solve(request)
            except NotExactError as error:
                why_not_exact = str(error)
        if request.respond and (why_not_exact or request.always_learn):
            yield from self._learn(request, why_not_exact)

    def _solve(self, request: Request) -> Iterator[Exact]:
        if not isinstance(self.collector, CompiledCollector):
            raise NotExactError("a PettingZoo environment does not list its states")
        if reason := self.team.members[0].why_no_probabilities:
            raise NotExactError(reason)
        product = product_of(self.collector, self.policies)
        values = exact.satisfaction(product).tolist()
        for agent in (agent for agent in self.team if agent.name in request.solve):
            best = exact.best_response(product, agent.index)
            yield Exact(
                checkpoint=self.checkpoint,
                agent=agent.name,
                seconds=self._lap(),
                satisfaction={each.name: values[each.index] for each in self.team},
                best_response=max(best, values[agent.index]),  # rounding may have put it below
                nodes=len(product.accepting),
            )

    def _learn(self, request: Request, why_not_exact: str | None) -> Iterator[Learned]:
        bundle, steps, episodes = self.saved.bundle, request.steps, request.episodes
        seed = learned.fresh_seed(
            bundle["run_seed"], self.checkpoint, steps, episodes, cer=request.cer
        )
        # An episode's randomness depends on the seed and its number alone, which pairs the two.
        kept = self._successes(self.policies, seed, episodes)
        for agent in (agent for agent in self.team if agent.name in request.respond):
            states, learner = self.saved.states_for(self.team), self.team.learners[agent.index]
            if self.fresh_critic and isinstance(learner, PPO):
                saved = states[agent.index], self.saved.exported[agent.name]
                states[agent.index] = learned.with_fresh_critics(learner, *saved, seed)
            policies = learned.respond(self.collector, agent.index, states, seed=seed, steps=steps)
            deviated = self._successes(policies, seed, episodes)
            before, after = kept[:, agent.index], deviated[:, agent.index]
            yield Learned(
                checkpoint=self.checkpoint,
                agent=agent.name,
                seconds=self._lap(),
                steps=steps,
                episodes=episodes,
                cer=request.cer,
                successes={each.name: int(kept[:, each.index].sum()) for each in self.team},
                gained=int((after & ~before).sum()),
                lost=int((before & ~after).sum()),
                seed=seed,
                gamma=agent.training.gamma,
                fresh_critic=self.fresh_critic,
                why_not_exact=why_not_exact,
            )

    def _successes(self, policies: Sequence[Any], seed: int, episodes: int) -> np.ndarray:
        return evaluate(self.collector, policies, seed, episodes, totals=False).success

    def _check_agents(self) -> None:
        """The source may have changed, and a monitor's numbering is part of a policy's input."""
        for agent in self.team:
            if self.saved.bundle["monitors"].get(agent.name) != agent.monitor.to_record():
                raise InputError(
                    f"{agent.name}'s formula no longer compiles to the monitor in its checkpoint."
                )

    def _check_game(self) -> None:
        """An upgrade of studyctl may have changed a game's rules, which its episodes would show."""
        evaluation = read_if_whole(self.saved.folder / "evaluation.json")
        if not evaluation:
            return
        bits = stored_successes(evaluation, self.team)[:_REPLAYED]
        again = self._successes(self.policies, self.saved.bundle["run_seed"], len(bits))
        if (others := int((again != bits).any(1).sum())) > _ROUNDING_SHARE * len(bits):
            raise InputError(
                f"studyctl or its libraries have changed since this profile ran, and {others} of "
                f"its first {len(bits)} evaluation episodes now end otherwise. Verify it with the "
                "release that trained it."
            )

    def _lap(self) -> float:
        before, self._clock = self._clock, process_time()
        return round(self._clock - before, 3)
