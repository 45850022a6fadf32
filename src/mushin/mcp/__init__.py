"""A read-only MCP server over sweep folders."""
