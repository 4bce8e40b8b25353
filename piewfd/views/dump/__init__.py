"""Build the folder of files that `piewfctl dump` writes for a run, from its log alone."""
