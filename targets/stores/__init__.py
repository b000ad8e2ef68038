"""The kinds of store: a Python class, a program, or a service."""
