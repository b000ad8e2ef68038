"""What functions and requests have in common: calls that start from a snapshot of the database."""
