"""`piewfctl demo`: a small project with three bugs, a workflow that fixes them, and a scripted model."""
