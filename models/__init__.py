"""Contracts, their specifications, and the results of checking them."""

from .custom.decorator import operation

__all__ = ["operation"]
