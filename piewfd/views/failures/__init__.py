"""What is said of a failure, and to whom."""
