"""The daemon. docs/architecture.md is the tour."""
