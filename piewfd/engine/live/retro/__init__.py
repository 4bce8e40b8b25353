"""A run's retro: one more agent, which the run asks for itself once its program has had the last word."""
