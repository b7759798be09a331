"""Every request to a language model: schemas, retries, the cache and spending limits."""
