"""Replies kept for 24 hours, so that a repeated Idempotency-Key gets the first answer."""
