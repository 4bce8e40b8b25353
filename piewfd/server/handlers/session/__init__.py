"""Keeps a Pi session told of its runs."""
