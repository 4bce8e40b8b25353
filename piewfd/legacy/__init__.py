"""Shows the legacy runs, which pi-extensible-workflows left in the store. Nothing in their folders is ever written."""
