agent: agent.py:agent
dataset: cases.jsonl
metrics: [checks.py:brief, checks.py:styled, checks.py:mentions, checks.py:ends_well]
