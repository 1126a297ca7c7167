"""The words with which a stored format of a later release is refused."""


def too_new(what: object, found: object, known: int) -> str:
    """Why `what`, which has the version `found`, is not opened."""
    return (
        f"{what} has version {found!r}, and this agentkit reads no newer than {known}. "
        "Upgrade agentkit."
    )
