"""The daemon's side of remote work. Temporal carries the errand and the heartbeats, and git all that is large."""
