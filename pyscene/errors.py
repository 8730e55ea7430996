"""The error that a user can put right."""


class InputError(ValueError):
    """A mistake in what pyscene was given. The command line shows it without a traceback."""
