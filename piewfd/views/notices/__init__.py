"""What a run tells unasked: its Pi session, that Pi's other extensions, and the `notify` command."""
