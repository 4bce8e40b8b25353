"""Playing a program against its log."""
