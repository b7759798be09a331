"""OpenTelemetry: spans as recorded cases, and results as spans."""
