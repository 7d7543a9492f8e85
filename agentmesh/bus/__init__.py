"""The mesh on NATS JetStream. No other package imports nats."""
