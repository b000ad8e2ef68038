"""PostgreSQL: its servers, the proxy that holds its statements, and its snapshots."""
