"""The mesh tools over MCP. Importing this imports the SDK, which is slow."""
