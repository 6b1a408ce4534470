class Refused(ValueError):
    """A model, a key or the data is at fault, and nothing was trained."""

    __module__ = "ptrain"


class Failed(RuntimeError):
    """The machine or the run went wrong."""

    __module__ = "ptrain"
