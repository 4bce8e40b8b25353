"""The workflow languages. Each turns a source into a program, which decides a run's next operation."""
