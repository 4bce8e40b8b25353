"""Installs the Pi extension (the shim). Its files are in `package`: a link in a checkout, and a copy in a wheel."""
