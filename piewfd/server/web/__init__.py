"""Trajectory: the page, and the bridge from it to the daemon's methods. Nothing loads a web server until asked."""
