"""Kernels, their arguments, launches and graphs."""
