"""Watch an agent as it runs. Importing any module here loads LangChain."""
