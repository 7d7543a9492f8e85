"""What the mesh serves to other programs: MCP, ACP, OpenAI's API, A2A, the dashboard and metrics."""
