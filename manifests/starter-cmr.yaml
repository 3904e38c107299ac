version: 1
kind: cmr
seeds: [0]  # one seed shows how it works; `studyctl plan` says how many a claim needs
tasks:
  shop:
    model: HuggingFaceTB/SmolLM2-135M-Instruct  # a name on the Hugging Face Hub, or a folder
    chat_template: tool-calls/template.jinja  # this model's own drops tools
    prompts: tool-calls/prompts.jsonl  # `studyctl twins` builds these files from your data
    held_out_prompts: tool-calls/prompts-held-out.jsonl
    twins:  # measured in every arm; the decision, to open a call, is found from the template
      swap: {held_out: tool-calls/swap-held-out.jsonl, tolerance: 1}
      missing: {held_out: tool-calls/missing-held-out.jsonl, tolerance: 1}
    warmup: {data: tool-calls/warmup.jsonl, steps: 24, lr: 5e-4}
    budget: 12  # optimiser steps
    training: {layers: 4, max_new_tokens: 22, lr: 5e-5, anneal_lr: true}
variants:
  plain: {}
  held:
    cmr:
      enabled: true
      families: {swap: tool-calls/swap.jsonl, missing: tool-calls/missing.jsonl}
      pairs_per_refresh: 8
    refinements: {feedback: 0.5}  # without this line, the published method
control: plain
