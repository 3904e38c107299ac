# yaml-language-server: $schema=../schemas/cmr.schema.json
# Compares the refinements of CMR on development seeds. cmr-tool-calls.yaml confirms the choice.
version: 1
kind: cmr
name: cmr-refinements

seeds: [100, 101]

tasks:
  shop:
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    chat_template: tool-calls/template.jinja # the model's own drops tools
    prompts: tool-calls/prompts.jsonl
    held_out_prompts: tool-calls/prompts-held-out.jsonl
    twins:
      swap: {held_out: tool-calls/swap-held-out.jsonl}
      missing: {held_out: tool-calls/missing-held-out.jsonl}
    warmup: {data: tool-calls/warmup.jsonl, steps: 24, batch: 16, lr: 5e-4}
    budget: 16
    training: {layers: 4, max_new_tokens: 22, lr: 5e-5, anneal_lr: true}

learners:
  grpo: {}
  opd: {teacher: {learner: grpo, variant: plain}}

variants:
  plain: {}
  cmr:
    cmr: &cmr
      enabled: true
      families: {swap: tool-calls/swap.jsonl, missing: tool-calls/missing.jsonl}
      pairs_per_refresh: 8
      micro_pairs: 8
  feedback: {cmr: *cmr, refinements: {feedback: 0.5}}
  gradient: {cmr: *cmr, refinements: {project: gradient}}
  gradient_feedback: {cmr: *cmr, refinements: {project: gradient, feedback: 0.5}}
  both: {cmr: *cmr, refinements: {project: both}}
  both_feedback: {cmr: *cmr, refinements: {project: both, feedback: 0.5}}
control: plain

evaluation: {samples: 8, points: 1}

blocks:
  - {name: rl, learners: [grpo]}
  - {name: distillation, learners: [opd]}
