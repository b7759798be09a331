"""Make a trace from what an agent did: live callbacks, spans or recorded messages."""
