"""The nats-server that a mesh runs as its child."""
