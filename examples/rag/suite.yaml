# Needs no key. To have a model judge it, add `judge: gpt-4o` and remove the engine.
agent: agent.py:graph
dataset: cases.yaml
metrics:
  - faithfulness: {engine: lexical}
  - context_precision
  - context_recall
gates: {min_pass_rate: 0.8}
