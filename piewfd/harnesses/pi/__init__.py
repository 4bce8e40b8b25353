"""Agent hosts: long-lived Pi processes, each of which runs many agents as sessions. `extension/` runs inside them."""
