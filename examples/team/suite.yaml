agent: agent.py:graph
dataset: cases.yaml
metrics:
  - loop_free
  - required_tools: {agent: tech, forbidden: [refund]}
