"""Adding the shim to a person's Pi. `package` is the shim: a link in a checkout, and its files in a wheel."""
