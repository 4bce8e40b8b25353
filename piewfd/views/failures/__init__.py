"""Formats, shortens and classifies failures for reports and messages."""
