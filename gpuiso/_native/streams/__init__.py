"""Driver streams and events, and what waits for the work on them."""
