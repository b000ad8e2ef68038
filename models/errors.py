"""The one error that is the user's to fix."""


class UsageError(Exception):
    """Bad usage, target or environment. The message names the cause and the remedy; exit 2."""
