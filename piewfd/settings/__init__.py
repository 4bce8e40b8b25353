"""Reads and validates the user's settings: their files, model references, selectors and schemas."""
