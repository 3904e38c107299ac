"""Times the IPPO or recurrent MAPPO of a JaxMARL checkout, with its logging turned off."""

import runpy
import sys
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

from harness import ROOT, compiled_seconds, timed
from studyctl.spec.profile import Profile

_SCRIPTS = {"ippo": "IPPO/ippo_ff_mpe.py", "mappo": "MAPPO/mappo_rnn_mpe.py"}


def _environment(profile: Profile) -> Any:
    """The same game, monitors, rewards and observation vectors, behind JaxMARL's interface."""
    import jax.numpy as jnp
    from jaxmarl.environments import MultiAgentEnv, spaces
    from studyctl.runtime.environment import make_collector
    from studyctl.runtime.envs.wrappers.monitored import EnvState

    collector = make_collector(profile.settings, ROOT)
    env, game, team = collector.env, collector.game, collector.team

    class Adapter(MultiAgentEnv):
        def __init__(self) -> None:
            super().__init__(len(team))
            self.agents = list(game.agents)
            for agent in team:
                self.observation_spaces[agent.name] = spaces.Box(0, 2, (agent.input_size,))
                self.action_spaces[agent.name] = spaces.Discrete(agent.actions.width)

        def get_obs(self, state: EnvState) -> dict[str, Any]:
            inputs = team.inputs(env.observe(state), None, None)
            return {agent.name: inputs[agent.index].vector for agent in team}

        def reset(self, key: Any) -> tuple[Any, EnvState]:
            state = env.reset(key)
            return self.get_obs(state), state

        def step_env(self, key: Any, state: EnvState, actions: dict[str, Any]) -> tuple[Any, ...]:
            joint = jnp.stack([actions[name].reshape(()) for name in self.agents])
            state, step, _ = env.step(state, joint, game.draw(key))
            done = step.terminated | step.truncated
            rewards = {
                a.name: 1.0 * (done & a.monitor.accepts(state.monitors[a.index])) for a in team
            }
            dones = dict.fromkeys([*self.agents, "__all__"], done)
            return self.get_obs(state), state, rewards, dones, {}

    return Adapter()


def _load_script(checkout: Path, profile: Profile) -> Any:
    """The script's `make_train`, with the checkout's own package."""
    sys.path.insert(0, str(checkout))
    return runpy.run_path(str(checkout / "baselines" / _SCRIPTS[profile.learner]))["make_train"]


def lowered_training(checkout: Path, profile: Profile, steps: int, key: Any) -> Any:
    """The script's whole training, ready to compile. Several keys are seeds under `vmap`."""
    import jax

    own = profile.settings.env_args.get("env_id")  # one of JaxMARL's, which needs no adapter
    training = profile.settings.training
    config = {
        "ENV_NAME": own or profile.task,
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
        "FC_DIM_SIZE": training.hidden[0],
        "GRU_HIDDEN_DIM": training.hidden[0],
        "SCALE_CLIP_EPS": False,
    }
    make_train = _load_script(checkout, profile)
    with (
        nullcontext() if own else patch("jaxmarl.make", return_value=_environment(profile)),
        patch("jax.experimental.io_callback"),
    ):
        train = make_train(config)
        return jax.jit(jax.vmap(train) if key.ndim else train).lower(key)


def seconds(checkout: Path, profile: Profile, steps: int) -> tuple[float, float]:
    """CPU seconds of compiling and of training. The script has no evaluation."""
    _load_script(checkout, profile)  # its imports are no part of compiling
    return compiled_seconds(partial(lowered_training, checkout, profile, steps), profile.seed)


def measure_peer(checkout: Path, profile: Profile, steps: int) -> dict[str, int]:
    """Steps per CPU-second with XLA's defaults, and with the options that studyctl sets."""
    import jax
    from studyctl.runtime.training.program import Workload, compiler_options

    key = jax.random.key(profile.seed)
    lowered = lowered_training(checkout, profile, steps, key)

    def rate(options: dict[str, Any]) -> int:
        program = lowered.compile(options)
        return round(steps / timed(lambda: jax.block_until_ready(program(key)))[0])

    ours = compiler_options(Workload(learns=True))
    return {"JaxMARL": rate({}), "JaxMARL, our XLA options": rate(ours)}
