"""The peer comparison, Locust scenarios, and the pieces that run servers for them."""
