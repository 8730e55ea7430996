"""The files that labelling writes.

Each module saves its kind of file to the path that it is given. Its `inspect` gives the record that
was saved with a file, an empty one if there is none, or None unless the file is just as pyscene
wrote it. `overwrite` builds on that, so that nobody's work is replaced.
"""
