"""Benchmarks, drills and fuzzers, and the pieces that run servers for them and for the tests."""
