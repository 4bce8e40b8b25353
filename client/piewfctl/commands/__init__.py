"""The handlers of the commands. Each takes the parsed options, and returns an exit status or None."""
