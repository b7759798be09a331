"""Suites, the engine that runs them, and stored runs."""
