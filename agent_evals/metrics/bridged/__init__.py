"""ragas's and deepeval's metrics, run on our traces with our judge."""
