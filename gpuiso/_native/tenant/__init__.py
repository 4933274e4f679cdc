"""A tenant's state as a whole, and the one path by which its work is submitted."""
