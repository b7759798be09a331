"""Mocks, which stand in for tools."""
