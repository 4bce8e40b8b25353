"""The methods that set a run going, say what that would do, or wait for its result."""
