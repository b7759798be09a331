agent: $AGENT
dataset: cases.jsonl

# `agent-evals metrics` lists them all. Expectations such as must_include and
# max_steps bring their own metric.
metrics:
  - tool_correctness
  - loop_free

gates:
  min_pass_rate: 0.9
