"""SQLite: its files, holding its statements inside an actor, and its snapshots."""
