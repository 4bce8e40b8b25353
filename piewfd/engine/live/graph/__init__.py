"""What a graph's configuration asks of its run, beyond the operations that its program calls for."""
