"""The errors that are the user's to fix."""


class UsageError(Exception):
    """Bad usage, target or environment. The message names the cause and the remedy; exit 2."""


class NotInstalled(UsageError):
    """This machine lacks the programs of a database."""
