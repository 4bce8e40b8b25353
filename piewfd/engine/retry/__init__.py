"""Drafts a retry or a fork of an ended run."""
