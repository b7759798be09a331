agent: agent.py:graph
dataset: cases.jsonl
metrics:
  - tool_correctness: {read_only: [get_order, search_policies]}
  - argument_correctness
  - loop_free
  - redundant_calls: {read_only: [get_order, search_policies]}
gates:
  min_pass_rate: 0.8
