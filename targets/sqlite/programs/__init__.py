"""Stepping an `exec:` program on SQLite from outside, by holding its lock calls."""
