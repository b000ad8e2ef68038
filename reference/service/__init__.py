"""The reference store as an HTTP service."""
