"""What the mesh serves to other programs: MCP, ACP, the dashboard and metrics."""
