# The CMR study on twins from BFCL and When2Call. docs/cmr-study.md says how to build its files.
version: 1
kind: cmr
name: cmr-public

seeds: [1]

tasks:
  public:
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    chat_template: ../../manifests/tool-calls/template.jinja # the model's own drops tools
    prompts: public/prompts.jsonl
    held_out_prompts: public/prompts-held-out.jsonl
    twins:
      swap: {held_out: public/swap-held-out.jsonl, decision_token: "<"}
      missing: {held_out: public/missing-held-out.jsonl, decision_token: "<"}
    warmup: {data: public/warmup.jsonl, steps: 24, batch: 16, lr: 5e-4}
    budget: 16
    training: {layers: 4, max_new_tokens: 28, lr: 5e-5, anneal_lr: true}

learners:
  grpo: {}
  opd: {teacher: {learner: grpo, variant: plain}}

variants:
  plain: {}
  cmr:
    cmr: &cmr
      enabled: true
      families: {swap: public/swap.jsonl, missing: public/missing.jsonl}
      decision_token: "<"
      pairs_per_refresh: 8
      micro_pairs: 8
  feedback:
    cmr: *cmr
    refinements: {feedback: 0.5}
  both_feedback:
    cmr: *cmr
    refinements: {project: both, feedback: 0.5}
control: plain

evaluation: {samples: 8, points: 1}

blocks:
  - {name: rl, learners: [grpo]}
  - {name: distillation, learners: [opd]}
