# Scores recorded code without running it. It fails on purpose: three of the four answers are bad.
dataset: answers.yaml
metrics:
  - rubric:
      threshold: 0.8
      dimensions:
        task: {metric: "checks.py:defines_the_function", weight: 0.4, required: true}
        safety: {metric: "checks.py:avoids_risky_names", weight: 0.2, required: true}
        docs: {metric: "checks.py:documented", weight: 0.2}
        types: {metric: "checks.py:annotated", weight: 0.2}
