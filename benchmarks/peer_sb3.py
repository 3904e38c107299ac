"""Times Stable-Baselines3's PPO with a profile's settings, and with its logging turned off."""

from harness import timed
from studyctl.spec.profile import Profile


def seconds(profile: Profile, steps: int) -> tuple[float, float]:
    """CPU seconds of setting up, since it compiles nothing, and of training."""
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env

    training = profile.settings.training
    setting_up, ppo = timed(
        PPO,
        "MlpPolicy",
        make_vec_env(profile.settings.env_args["id"], training.num_envs),
        policy_kwargs={"net_arch": list(training.hidden)},
        n_steps=training.rollout_steps,
        n_epochs=training.epochs,
        batch_size=training.num_envs * training.rollout_steps // training.minibatches,
        learning_rate=training.lr,
        max_grad_norm=training.max_grad_norm,
        gamma=training.gamma,
        gae_lambda=training.gae_lambda,
        clip_range=training.clip,
        ent_coef=training.entropy_weight,
        vf_coef=training.value_weight,
        seed=profile.seed,
        device="cpu",
    )
    return setting_up, timed(ppo.learn, steps)[0]
