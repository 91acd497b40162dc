"""Tools for compiled kernels: caching, short vectors and random variates."""
