"""One governor for the machine: ceilings, providers' limits and the spend cap, shared by all runs."""
