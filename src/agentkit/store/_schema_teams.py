"""The tables of mailboxes and teams."""

STATEMENTS: tuple[str, ...] = (
    # `once` is a digest of the idempotency key and its scope. While `awaited_until` lies ahead, a
    # reply of the type `expects` is kept for the one who waits. It is 0 once the wait is over.
    """CREATE TABLE envelopes (
        number {serial},
        id TEXT NOT NULL UNIQUE,
        mailbox TEXT NOT NULL,
        sender TEXT NOT NULL,
        recipient TEXT NOT NULL,
        sent_at DOUBLE PRECISION NOT NULL,
        reply_to TEXT,
        type TEXT NOT NULL,
        once TEXT UNIQUE,
        expects TEXT,
        awaited_until DOUBLE PRECISION,
        acked_at DOUBLE PRECISION,
        message TEXT NOT NULL
    )""",
    # Each index is partial, so that no plan can read an inbox by going through its history.
    """CREATE INDEX envelopes_acknowledged ON envelopes (mailbox, recipient, number)
        WHERE acked_at IS NOT NULL""",
    """CREATE INDEX envelopes_unread ON envelopes (mailbox, recipient, number)
        WHERE acked_at IS NULL""",
    """CREATE INDEX envelopes_requests ON envelopes (mailbox, recipient, number)
        WHERE expects IS NOT NULL""",
    "CREATE INDEX envelopes_replies ON envelopes (reply_to, number) WHERE reply_to IS NOT NULL",
    # `id` names the team's task list and mailbox. A name is free again once its team is disbanded.
    """CREATE TABLE teams (
        id TEXT PRIMARY KEY,
        name TEXT NOT NULL,
        description TEXT NOT NULL,
        lead TEXT NOT NULL,
        created_at DOUBLE PRECISION NOT NULL,
        disbanded_at DOUBLE PRECISION
    )""",
    "CREATE INDEX teams_by_name ON teams (name)",
    """CREATE TABLE members (
        number {serial},
        team TEXT NOT NULL,
        name TEXT NOT NULL,
        agent_id TEXT NOT NULL,
        model TEXT,
        subscriptions TEXT NOT NULL,
        status TEXT,
        UNIQUE (team, name),
        UNIQUE (agent_id, team)
    )""",
)
