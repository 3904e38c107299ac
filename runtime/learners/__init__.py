"""Rollouts, returns and the PPO update that every learner shares."""
