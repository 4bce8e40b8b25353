"""Views of one agent: lookup by name, its transcript, and the records that extensions receive."""
