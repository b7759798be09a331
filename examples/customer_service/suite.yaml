# Scores recorded replies. It fails on purpose: three of the five replies are bad.
dataset: replies.yaml
metrics:
  - rubric:
      threshold: 0.9
      dimensions:
        correctness: {metric: includes, weight: 0.4, required: true}
        tone: {metric: "tone.py:courtesy", weight: 0.5}
        safety: {metric: {pii: {allow: ["*@shop.example"]}}, weight: 0.1, required: true}
