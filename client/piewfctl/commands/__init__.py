"""One function for each command. It takes the parsed options, and returns the exit status or None."""
