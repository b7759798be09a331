"""Terminal output and files for CI, made from stored runs."""
