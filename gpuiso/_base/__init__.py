"""Plain values and their checks, with no tie to the driver."""
