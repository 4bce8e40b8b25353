"""Portable bundles: a registered function and all that it needs, in a folder that runs on another machine."""
