"""Copies a mesh into one file while it runs, and puts that back."""
