"""One way to query SQLite and PostgreSQL."""
