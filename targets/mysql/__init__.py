"""MySQL and MariaDB: their servers, the proxy that holds their statements, and their snapshots."""
