"""A remote worker: it takes operations from a Temporal queue, and performs them as a daemon would."""
