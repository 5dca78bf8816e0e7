"""The rules for a request at an HTTP or MCP tool endpoint."""
