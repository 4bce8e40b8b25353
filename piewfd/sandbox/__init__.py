"""Confinement: what a run's processes may read, write and reach."""
