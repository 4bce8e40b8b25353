"""What is kept on disk: logs, blobs and the index."""
