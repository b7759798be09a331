"""Read and write runs and baselines on disk."""
