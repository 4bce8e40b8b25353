"""Decides what a retry or a fork reuses from its lineage: the earlier runs that it builds on."""
