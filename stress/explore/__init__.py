"""The explorer: every order of the actors' SQL statements, on the real database."""
