# This fails, and names the turns. The agent that keeps its history passes:
#   agent-evals run examples/memory/suite.yaml --agent examples/memory/agent.py:attentive
agent: agent.py:forgetful
dataset: cases.yaml
metrics:
  - knowledge_retention: {engine: lexical}
