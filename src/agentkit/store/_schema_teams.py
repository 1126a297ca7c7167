"""The tables of mailboxes and teams."""

STATEMENTS: tuple[str, ...] = ()
