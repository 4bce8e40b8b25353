"""What an operation needs in order to have children."""
