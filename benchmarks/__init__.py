"""Measures the mesh beside its peers. Run it with scripts/bench."""
