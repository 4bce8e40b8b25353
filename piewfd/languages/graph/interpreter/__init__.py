"""Run a compiled graph as a program. Commands, agents, time and randomness all arrive as outcomes of operations.

Failure messages and notes reach prompts and hook input, so rewording one can make stored runs fail on replay.
"""
