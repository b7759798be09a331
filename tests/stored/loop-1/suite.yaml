agent: agent.py:agent
dataset: cases.jsonl
metrics: [exact_match]
