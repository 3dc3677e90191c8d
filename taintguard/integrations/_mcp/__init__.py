"""The proxy that puts a policy in front of MCP servers."""
