"""Worlds, and the state and store of a graph: set up for each trial, and read at its end."""
