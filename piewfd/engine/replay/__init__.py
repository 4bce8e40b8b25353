"""Keeps a program and its log in step, be that in a live run or in the plan of a retry."""
