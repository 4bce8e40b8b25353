"""The methods, in the groups of `piewf_protocol.methods`. A handler checks, calls the engine, and answers."""
