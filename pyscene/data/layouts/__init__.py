"""One reader a layout. Each returns a dataset, or None if the files are not of its kind."""
