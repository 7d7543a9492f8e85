"""Begins chains, applies the router's steps to them, and follows them to their results."""
