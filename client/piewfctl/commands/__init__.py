"""The handlers of the commands. Each takes a client and the parsed options, and returns an exit status or None."""
