"""Import the user's code: agents, metrics, worlds and LangGraph projects."""
