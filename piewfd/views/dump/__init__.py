"""A run as the folder of files that `piewfctl dump` writes. It is a fold of the log, and reads nothing else."""
