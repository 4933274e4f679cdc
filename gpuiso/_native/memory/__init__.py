"""A tenant's device memory, between the driver and its buffers."""
