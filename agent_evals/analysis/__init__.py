"""Summaries, statistics and gates over results."""
