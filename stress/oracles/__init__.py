"""What decides whether a run went wrong: a contract, the serial orders, or the user's check."""
