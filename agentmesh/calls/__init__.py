"""What agents send: asks, tasks and posts, and the turn that each belongs to."""
