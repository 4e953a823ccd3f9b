"""The dharma-gateway command."""
