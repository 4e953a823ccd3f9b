"""Runs, their attempts, and the balances they add up to."""
