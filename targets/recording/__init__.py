"""Seeing the requests that tests make, over HTTP or in process, and making them again."""
