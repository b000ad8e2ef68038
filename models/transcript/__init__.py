"""The transcript contract: an ordered log that only grows."""
