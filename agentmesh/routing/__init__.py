"""Who gets a message, in which session, and within which limits. Nothing here does I/O."""
