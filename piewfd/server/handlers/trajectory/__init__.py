"""The methods behind Trajectory, the view in a browser."""
