agent: agent.py:graph
dataset: cases.jsonl
replay: {dir: tapes}
