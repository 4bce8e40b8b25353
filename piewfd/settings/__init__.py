"""The user's workflow settings: strict files, model aliases and selectors."""
