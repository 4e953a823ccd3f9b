"""Fault drills: break a real gateway under load, then hold its ledger to the simulator's tally."""
