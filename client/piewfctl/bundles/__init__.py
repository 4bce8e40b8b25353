"""Portable bundles: a registered function, with all that it needs, as a folder that runs on another machine."""
