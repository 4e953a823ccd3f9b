"""Signed skills: publishing, rollback and renewal."""
