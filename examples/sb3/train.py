"""Trains Stable-Baselines3's PPO on a Gymnasium environment, as the profile of a custom study."""

from typing import Any

import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy


class LogReturns(BaseCallback):
    """After each rollout, logs the mean return of the latest training episodes."""

    def __init__(self, run: Any) -> None:
        super().__init__()
        self.run = run

    def _on_step(self) -> bool:
        return True

    def _on_rollout_end(self) -> None:
        if episodes := self.model.ep_info_buffer:
            self.run.log(self.num_timesteps, training_return=np.mean([e["r"] for e in episodes]))


def main(seed: int, run: Any, env_id: str, lr: float, steps: int, episodes: int) -> dict[str, Any]:
    # A vector of environments takes consecutive seeds, which neighbouring profiles would share.
    training_seed, evaluation_seed = map(int, np.random.default_rng(seed).integers(2**31, size=2))
    envs = make_vec_env(env_id, n_envs=8)
    model = PPO(
        "MlpPolicy",
        envs,
        learning_rate=lr,
        n_steps=32,
        batch_size=256,
        stats_window_size=20,
        seed=training_seed,
        device="cpu",
    )
    model.learn(steps, callback=LogReturns(run))
    model.save(run.folder / "model.zip")
    fresh = make_vec_env(env_id, n_envs=episodes, seed=evaluation_seed)
    score, _ = evaluate_policy(model, fresh, n_eval_episodes=episodes, deterministic=False)
    return {"score": score}
