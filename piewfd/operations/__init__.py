"""What carries out one operation. An operation knows nothing of the program that asked for it."""
