"""The governor limits all runs together: concurrency ceilings, providers' rate limits and the daily spend cap."""
