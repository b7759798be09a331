# This passes. The first attempt does not:
#   agent-evals run examples/dates/suite.yaml --agent examples/dates/parsers.py:naive
agent: parsers.py:careful
dataset: cases.csv
gates: {min_pass_rate: 0.95}
