"""Decides an agent's model, tools, extensions and skills, before any session exists."""
