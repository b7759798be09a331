"""Forks: run a case again, replay it up to one step, change that step and go on live."""
