"""The driver, its devices and contexts, and the registry of handles."""
