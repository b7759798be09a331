"""Threads, event loops, retries and tracebacks."""
