# `agent-evals run` fails this suite. `agent-evals evolve` learns until it passes.
agent: agent.py:graph
dataset: cases.csv
metrics: [tool_correctness]
gates: {min_pass_rate: 0.8}
