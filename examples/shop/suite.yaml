# Four of the 20 scenarios fail on purpose, so this suite does not pass.
agent: agent.py:graph
dataset: cases.yaml
world: env.py:world
read_only: [get_order, ask_carrier]
metrics:
  - final_state: {ignore: [refunds.*.made_at]}
  - tool_correctness
# The model's replies come from tapes. The tools really run, as they have to change the world.
replay: {dir: tapes, calls: [models]}
