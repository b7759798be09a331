"""Make a call through the `openai` or `anthropic` client look like one to a LangChain model."""
