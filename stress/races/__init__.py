"""`race()`: the explorer, for any functions that take a database URL."""
