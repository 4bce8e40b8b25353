"""Keeps a program and its log in step, in a live run and in the plan of a retry."""
