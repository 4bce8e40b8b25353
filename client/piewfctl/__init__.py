"""The command line of piewfd, and the Python client that it is built on."""
