"""Run a compiled graph as a program. Commands, agents, time and randomness all arrive as outcomes of operations.

Failure messages and notes end up in prompts and hook input, and so in operations' identities. Rewording one makes
stored runs fail on replay.
"""
