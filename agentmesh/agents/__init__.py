"""Gives an agent its turns."""
