"""Give every pixel of a photo a class."""
