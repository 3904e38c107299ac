# yaml-language-server: $schema=../../schemas/temporal.schema.json
# Coins and Harvest teach nothing in the CER study. Do they, once the reward comes sooner?
version: 1
kind: temporal
name: short-episodes
seeds: [100, 101]

tasks:
  coins:
    env: short:game
    env_args: {name: coins, horizon: 16}
    budget: 200000
    objectives:
      player_0: {formula: "!player_0_mismatched_coin_collected U player_0_matched_coin_collected"}
      player_1: {formula: "!player_1_mismatched_coin_collected U player_1_matched_coin_collected"}
    training: {num_envs: 1, rollout_steps: 256, lr: 1e-4, monitor_encoding: index}
  harvest:
    env: short:game
    env_args: {name: harvest, horizon: 16}
    budget: 100000
    objectives:
      player_0: {formula: "G !player_0_zapped & F player_0_apple_collected"}
      player_1: {formula: "G !player_1_zapped & F player_1_apple_collected"}
      player_2: {formula: "G !player_2_zapped & F player_2_apple_collected"}
      player_3: {formula: "G !player_3_zapped & F player_3_apple_collected"}
    training: {num_envs: 1, rollout_steps: 256, anneal_lr: true, gae_lambda: 1, monitor_encoding: index}
