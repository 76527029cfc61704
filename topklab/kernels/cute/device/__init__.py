"""Device code in the CuTe DSL. Any edit in this folder changes the cache key of every kernel in it."""
