"""The plan of a run: its trials, fixtures and scorer, and what it would cost."""
