"""The Pi harness. A host is a long-lived Pi process that runs many sessions, and `extension/` is the code inside it."""
