"""Parts for connectors. Each is picked by itself; none is a base class."""
