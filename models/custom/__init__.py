"""A contract of the user's own, written as a plain class."""
