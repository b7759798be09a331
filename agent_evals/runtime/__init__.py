"""Threads, retries, redacting secrets, and tracking the user's files."""
