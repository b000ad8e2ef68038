"""Running a gate: the command line and the pytest plugin."""
