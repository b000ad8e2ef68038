"""What is loaded into a program before its own code, so that it tells which line sent its SQL."""
