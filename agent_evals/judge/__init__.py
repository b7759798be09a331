"""The one door to a language model: schemas, retries, cache and budget."""
