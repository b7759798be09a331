"""Patches that observe or replace what an unmodified agent does."""
