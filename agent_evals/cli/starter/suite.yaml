agent: $AGENT
dataset: cases.jsonl

# The tools that change nothing, as names or globs. An extra call of one fails no case.
$READ_ONLY

# Each expectation of a case brings the metric that checks it. List further metrics
# here; `agent-evals metrics` shows them all.
# metrics: [loop_free, pii]

# By default, 90% of the cases must pass, and none may use a forbidden tool or phrase.
# A pass rate of your own replaces both.
# gates: {min_pass_rate: 1}
