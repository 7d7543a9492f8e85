"""What an owner does to a mesh: stop, reset, status, trace and retry."""
