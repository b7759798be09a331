"""The web app: the single-file report, `agent-evals view` and the review page."""
