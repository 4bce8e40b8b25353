"""A function for each command, in the groups of `arguments`. It takes the options, and gives an exit status or None."""
