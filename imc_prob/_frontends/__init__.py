"""The front ends: each checks arguments, calls an engine and wraps its answer."""
