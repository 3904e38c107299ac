"""Times the feed-forward IPPO of a JaxMARL checkout on our games, with its logging turned off."""

import runpy
import sys
from pathlib import Path
from typing import Any
from unittest.mock import patch

from harness import ROOT, timed
from studyctl.spec.profile import Profile


def _environment(profile: Profile) -> Any:
    """The same game, monitors, rewards and observation vectors, behind JaxMARL's interface."""
    import jax.numpy as jnp
    from jaxmarl.environments import MultiAgentEnv, spaces
    from studyctl.runtime.environment import make_collector
    from studyctl.runtime.learners.arena import World

    arena = make_collector(profile.settings, ROOT).arena
    game, team = arena.game, arena.team

    class Adapter(MultiAgentEnv):
        def __init__(self) -> None:
            super().__init__(len(team))
            self.agents = list(game.agents)
            for agent in team:
                size = len(agent.layout.source) + agent.monitor.width
                self.observation_spaces[agent.name] = spaces.Box(0, 2, (size,))
                self.action_spaces[agent.name] = spaces.Discrete(agent.actions.width)

        def get_obs(self, world: World) -> dict[str, Any]:
            return {
                a.name: jnp.concatenate(
                    [a.layout.expand(v.observation), a.monitor.encode(v.monitor)]
                )
                for a, v in zip(team, arena.views(world), strict=True)
            }

        def reset(self, key: Any) -> tuple[Any, World]:
            world = arena.begin(key)
            return self.get_obs(world), world

        def step_env(self, key: Any, world: World, actions: dict[str, Any]) -> tuple[Any, ...]:
            joint = jnp.stack([actions[name].reshape(()) for name in self.agents])
            world, step, _ = arena.move(world, joint, game.draw(key))
            done = step.terminated | (world.length >= game.horizon)
            rewards = {
                a.name: 1.0 * (done & a.monitor.accepts(world.monitors[a.index])) for a in team
            }
            dones = dict.fromkeys([*self.agents, "__all__"], done)
            return self.get_obs(world), world, rewards, dones, {}

    return Adapter()


def measure_peer(checkout: Path, profile: Profile, steps: int) -> dict[str, int]:
    """Steps per CPU-second with XLA's defaults, and with the options that studyctl sets."""
    sys.path.insert(0, str(checkout))
    import jax
    from studyctl.runtime.training.collector import compiler_options

    training = profile.settings.training
    config = {
        "ENV_NAME": profile.task,
        "ENV_KWARGS": {},
        "TOTAL_TIMESTEPS": steps,
        "NUM_ENVS": training.num_envs,
        "NUM_STEPS": training.rollout_steps,
        "UPDATE_EPOCHS": training.epochs,
        "NUM_MINIBATCHES": training.minibatches,
        "LR": training.lr,
        "ANNEAL_LR": training.anneal_lr,
        "GAMMA": training.gamma,
        "GAE_LAMBDA": training.gae_lambda,
        "CLIP_EPS": training.clip,
        "ENT_COEF": training.entropy_weight,
        "VF_COEF": training.value_weight,
        "MAX_GRAD_NORM": training.max_grad_norm,
        "ACTIVATION": "tanh",
    }
    make_train = runpy.run_path(str(checkout / "baselines/IPPO/ippo_ff_mpe.py"))["make_train"]
    key = jax.random.key(profile.seed)
    with (
        patch("jaxmarl.make", return_value=_environment(profile)),
        patch("jax.experimental.io_callback"),
    ):
        lowered = jax.jit(make_train(config)).lower(key)

    def rate(options: dict[str, Any]) -> int:
        program = lowered.compile(options)
        return round(steps / timed(lambda: jax.block_until_ready(program(key)))[0])

    return {"JaxMARL": rate({}), "JaxMARL, our XLA options": rate(compiler_options())}
