"""The daemon's side of remote work. Temporal carries the ticket and the heartbeats, and git all that is large."""
