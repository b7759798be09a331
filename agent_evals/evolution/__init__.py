"""Evaluate, learn from the failures, and evaluate again."""
