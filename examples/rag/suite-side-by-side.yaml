# One run scored by three libraries. It needs `pip install '.[ragas,deepeval]'` and OPENAI_API_KEY,
# or OPENAI_BASE_URL for a server of your own.
agent: agent.py:graph
dataset: cases.yaml
judge: {model: gpt-4o-mini, max_cost: 0.5}
metrics:
  - faithfulness
  - ragas.faithfulness: {threshold: 1}
  - deepeval.faithfulness: {threshold: 1}
  - context_recall
gates: {min_pass_rate: 0.8}
