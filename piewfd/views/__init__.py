"""Pure functions that turn a run's state and events into what people and clients see."""
