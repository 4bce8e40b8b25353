"""The daemon's side of remote work. Temporal carries the activity's input and heartbeats, and git everything large."""
