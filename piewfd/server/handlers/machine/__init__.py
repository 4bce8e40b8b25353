"""The methods about the daemon, and about what a launch would find."""
