agent: {path: agent.py:graph, context_tools: [search]}
dataset: cases.yaml
metrics:
  - includes: {target: {file: /final_report.md}}
  - faithfulness: {target: {file: /final_report.md}, engine: lexical}
  - citations: {target: {file: /final_report.md}, engine: lexical}
