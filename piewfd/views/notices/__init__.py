"""Builds the notifications about a run for its Pi session, that Pi's other extensions and the `notify` command."""
