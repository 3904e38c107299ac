"""Times rejax's PPO with a profile's settings, and with its evaluation turned off."""

from harness import compiled_seconds
from studyctl.spec.profile import Profile


def seconds(profile: Profile, steps: int) -> tuple[float, float]:
    """CPU seconds of compiling and of training."""
    import jax
    from rejax import PPO

    training = profile.settings.training
    ppo = PPO.create(
        env=profile.settings.env_args["env_id"],
        agent_kwargs={"activation": training.activation, "hidden_layer_sizes": training.hidden},
        num_envs=training.num_envs,
        num_steps=training.rollout_steps,
        num_epochs=training.epochs,
        num_minibatches=training.minibatches,
        learning_rate=training.lr,
        max_grad_norm=training.max_grad_norm,
        gamma=training.gamma,
        gae_lambda=training.gae_lambda,
        clip_eps=training.clip,
        ent_coef=training.entropy_weight,
        vf_coef=training.value_weight,
        total_timesteps=steps,
        eval_freq=steps,
        skip_initial_evaluation=True,
    ).replace(eval_callback=lambda *_: ())

    def train(key: jax.Array) -> object:
        state, _ = ppo.train(key)
        return state.actor_ts.params, state.critic_ts.params

    return compiled_seconds(jax.jit(train).lower, profile.seed)
