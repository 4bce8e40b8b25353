"""Agents: real Pi sessions in long-lived hosts."""
