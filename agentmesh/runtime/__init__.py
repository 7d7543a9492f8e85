"""Runs the router's decisions on the bus: the mesh, its clients and its connectors."""
