"""Reaching a store, and the scratch databases it runs on."""
