"""What stands in for operations in a dry run."""
