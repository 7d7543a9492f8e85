"""Mailboxes: where messages wait, and how each is served in order by one process at a time."""
