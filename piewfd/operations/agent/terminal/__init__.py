"""Agents in people's terminals. The Pi there is a host of one agent, so the daemon governs it like any other."""
