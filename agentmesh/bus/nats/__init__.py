"""The connection to NATS, and the JetStream operations on it."""
