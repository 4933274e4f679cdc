"""From source, text or a file to an image that the driver can load."""
