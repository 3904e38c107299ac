# Chooses the refinement for public.yaml, on development seeds and rows. The rule: take the one
# that meets the most of the three targets, and among those the one that keeps the most skill.
version: 1
kind: cmr
name: cmr-public-refinements

seeds: [100, 101]

tasks:
  public:
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    chat_template: public.jinja # the model's own drops tools
    reward: public_reward:right_call
    prompts: public/prompts.jsonl
    held_out_prompts: public/prompts-development.jsonl
    twins:
      swap: {held_out: public/swap-development.jsonl}
    warmup: {data: public/warmup.jsonl, steps: 100, batch: 8, lr: 4e-4}
    budget: 16
    training: {layers: 6, max_new_tokens: 40, lr: 1e-4, anneal_lr: true}

variants:
  plain: {}
  cmr:
    cmr: &cmr
      enabled: true
      families: {swap: public/swap.jsonl}
      pairs_per_refresh: 8
      micro_pairs: 8
  feedback: {cmr: *cmr, refinements: {feedback: 0.5}}
  both_feedback: {cmr: *cmr, refinements: {project: both, feedback: 0.5}}
control: plain

evaluation: {samples: 8, points: 1}
