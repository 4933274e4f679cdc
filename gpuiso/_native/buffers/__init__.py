"""Buffers, copies, and memory that is shared with the host or other libraries."""
