"""A language model in charge of a run: the agent's loop, and the MCP server."""
