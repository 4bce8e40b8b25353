"""The handlers of the RPC methods. Each checks its request, calls the engine, and answers."""
