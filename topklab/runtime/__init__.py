"""Compiling kernels to cubins, caching them on disk, and launching them."""
