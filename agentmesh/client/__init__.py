"""Talks to a mesh, from inside its process or from any other."""
