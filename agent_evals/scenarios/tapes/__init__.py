"""Tapes, which record model and tool calls and replay them."""
