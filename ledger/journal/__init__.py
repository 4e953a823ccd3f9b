"""The local append-only record that stands between serving and the database."""
