"""Looking at sweeps, for `mushin show`, `mushin diff` and the MCP server."""
