"""What decides a run's next operation. A program knows nothing of Pi, git or disks."""
