"""The admin API: thin controllers over the service functions."""
