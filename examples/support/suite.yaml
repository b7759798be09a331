agent: agent.py:graph
dataset: cases.jsonl
read_only: [get_order, search_policies]
metrics:
  - tool_correctness
  - argument_correctness
  - loop_free
  - redundant_calls
gates:
  min_pass_rate: 0.8
