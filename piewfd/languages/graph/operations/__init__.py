"""What is done in the workspace after a graph's stage."""
