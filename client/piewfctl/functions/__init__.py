"""Runs registered functions from the command line, with flags and help derived from their input schemas."""
