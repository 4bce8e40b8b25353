"""Parse, validate and rewrite a script's source, without running it."""
