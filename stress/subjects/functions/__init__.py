"""`race()`: racing any Python functions that take a database URL."""
