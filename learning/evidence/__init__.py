"""Requests and answers kept with consent."""
