"""The supervisor, the serving and background processes, and their logs and metrics."""
