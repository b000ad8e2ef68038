"""The claims contract: one winner per message, with expiry, takeover and release."""
