"""Organizations, endpoints, tokens and bindings."""
