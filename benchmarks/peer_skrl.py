"""skrl's PyTorch IPPO, set up with our layer sizes, rollout, epochs and minibatches."""

from itertools import pairwise
from typing import Any

import torch
from skrl.envs.wrappers.torch import wrap_env
from skrl.memories.torch import RandomMemory
from skrl.models.torch import CategoricalMixin, DeterministicMixin, Model
from skrl.multi_agents.torch.ippo import IPPO
from skrl.trainers.torch import SequentialTrainer
from studyctl.spec.settings import Training

# skrl's own default for these, an empty dictionary, fails its check for one entry per agent.
_PER_AGENT_OPTIONS = (
    "learning_rate_scheduler_kwargs",
    "observation_preprocessor_kwargs",
    "state_preprocessor_kwargs",
    "value_preprocessor_kwargs",
)


def _model(mixin: type, env: Any, agent: str, hidden: tuple[int, ...], outputs: int) -> Model:
    class Network(mixin, Model):
        def __init__(self) -> None:
            seen, actions = env.observation_spaces[agent], env.action_spaces[agent]
            Model.__init__(self, observation_space=seen, action_space=actions, device="cpu")
            mixin.__init__(self)
            layers = []
            for sizes in pairwise((self.num_observations, *hidden, outputs)):
                layers += [torch.nn.Linear(*sizes), torch.nn.Tanh()]
            self.layers = torch.nn.Sequential(*layers[:-1])

        def compute(self, inputs: dict[str, Any], role: str = "") -> tuple[Any, dict[str, Any]]:
            return self.layers(inputs["observations"]), {}

    return Network()


def trainer_for(base: Any, training: Training, steps: int) -> SequentialTrainer:
    env = wrap_env(base, wrapper="pettingzoo", verbose=False)
    agents, hidden = env.possible_agents, training.hidden
    learner = IPPO(
        possible_agents=agents,
        models={
            agent: {
                "policy": _model(CategoricalMixin, env, agent, hidden, env.action_spaces[agent].n),
                "value": _model(DeterministicMixin, env, agent, hidden, 1),
            }
            for agent in agents
        },
        memories={agent: RandomMemory(memory_size=training.rollout_steps) for agent in agents},
        observation_spaces=env.observation_spaces,
        state_spaces=env.state_spaces,
        action_spaces=env.action_spaces,
        device="cpu",
        cfg={
            "rollouts": training.rollout_steps,
            "learning_epochs": training.epochs,
            "mini_batches": training.minibatches,
            "entropy_loss_scale": training.entropy_weight,
            **{name: {agent: {} for agent in agents} for name in _PER_AGENT_OPTIONS},
            "experiment": {"write_interval": 0, "checkpoint_interval": 0},
        },
    )
    options = {"timesteps": steps, "headless": True, "disable_progressbar": True}
    return SequentialTrainer(env=env, agents=learner, cfg=options)
