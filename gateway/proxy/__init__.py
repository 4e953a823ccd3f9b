"""The request path, as named phases."""
