# yaml-language-server: $schema=../schemas/cmr.schema.json
# Training only on requests that need a call teaches a model to call always. Does CMR prevent that,
# under GRPO and under distillation, and at what cost to the skill and to discrimination?
version: 1
kind: cmr
name: cmr-tool-calls

seeds: [1, 2, 3]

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

varies: [training.kl]
variants:
  plain: {}
  kl: {training: {kl: 0.1}}
  cmr:
    cmr: &cmr
      enabled: true
      families: {swap: tool-calls/swap.jsonl, missing: tool-calls/missing.jsonl}
      pairs_per_refresh: 8
      micro_pairs: 8
  feedback: # the best refinement in cmr-refinements.yaml
    cmr: *cmr
    refinements: {feedback: 0.5}
control: plain

evaluation: {samples: 8}

blocks:
  - {name: rl, learners: [grpo]}
  - {name: distillation, learners: [opd]}
