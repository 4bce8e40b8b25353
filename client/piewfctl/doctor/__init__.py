"""The client's half of `doctor`: the checks that must work with no daemon, and the report in words."""
