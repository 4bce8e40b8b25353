"""Operating-system and concurrency utilities that know nothing of workflows."""
