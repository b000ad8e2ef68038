"""Holding statements between the actors and a database server, whatever its wire protocol."""
