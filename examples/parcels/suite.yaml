# `agent-evals run` fails this suite. `agent-evals evolve` learns until it passes.
name: parcels
agent: agent.py:graph
world: agent.py:world
dataset: cases.yaml
read_only: [track]
