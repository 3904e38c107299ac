# The CMR study on twins from BFCL. docs/cmr-study.md says how to build its files.
version: 1
kind: cmr
name: cmr-public

seeds: [1, 2, 3]

tasks:
  public:
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    chat_template: public.jinja # the model's own drops tools
    reward: public_reward:right_call
    prompts: public/prompts.jsonl
    held_out_prompts: public/prompts-held-out.jsonl
    twins:
      swap: {held_out: public/swap-held-out.jsonl}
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
  both_feedback: {cmr: *cmr, refinements: {project: both, feedback: 0.5}}
control: plain

evaluation: {samples: 8, points: 1}
