"""The connectors that need no particular host program."""
