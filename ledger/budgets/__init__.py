"""Spending caps, and the slices of them that serving processes hold."""
