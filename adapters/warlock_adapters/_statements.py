"""The tables, and the statements that Postgres and SQLite share.

They use :name parameters, and NOW for the database's clock in seconds.
"""

from warlock_graph._sessions.latest_checkpoint import NOTE

# `status` is what the session is without a live lease: idle, paused, crashed, or new until its first write.
UNFINISHED = "status IN ('new', 'crashed')"

# Workers of the first release insert into `warlock_sessions` by position, so it can gain no column.
TABLES = {
    "warlock_sessions": (
        """CREATE TABLE IF NOT EXISTS warlock_sessions (
            thread_id TEXT PRIMARY KEY,
            name TEXT NOT NULL,
            session_id TEXT NOT NULL,
            status TEXT NOT NULL,
            holder TEXT,
            expires DOUBLE PRECISION
        )""",
        f"CREATE INDEX IF NOT EXISTS warlock_sessions_unfinished ON warlock_sessions (name) WHERE {UNFINISHED}",
    ),
    "warlock_transcript": (
        """CREATE TABLE IF NOT EXISTS warlock_transcript (
            thread_id TEXT NOT NULL,
            key TEXT NOT NULL,
            type TEXT NOT NULL,
            value BYTEA NOT NULL,
            PRIMARY KEY (thread_id, key)
        )""",
    ),
    "warlock_waiters": (
        """CREATE TABLE IF NOT EXISTS warlock_waiters (
            thread_id TEXT NOT NULL,
            holder TEXT NOT NULL,
            ticket BIGINT NOT NULL,
            expires DOUBLE PRECISION NOT NULL,
            PRIMARY KEY (thread_id, holder)
        )""",
    ),
}

IS_MINE = "thread_id = :thread AND holder = :holder"
IS_FREE = "(warlock_sessions.holder IS NULL OR warlock_sessions.holder = :holder OR warlock_sessions.expires < NOW)"
FENCE = f"UPDATE warlock_sessions SET status = :status, expires = NOW + :seconds WHERE {IS_MINE} RETURNING 1"
FENCE_AND_RELEASE = (
    f"UPDATE warlock_sessions SET status = :status, holder = NULL, expires = NULL WHERE {IS_MINE} RETURNING 1"
)
RELEASE = f"UPDATE warlock_sessions SET holder = NULL, expires = NULL WHERE {IS_MINE}"
FORGET = f"DELETE FROM warlock_sessions WHERE {IS_MINE}"

# A caller who is not in the line stands behind all who are. Two who join at once share a ticket.
_AHEAD = f"""
    FROM warlock_waiters AS other
    WHERE other.thread_id = :thread AND other.holder <> :holder AND other.expires >= NOW AND NOT EXISTS (
        SELECT 1 FROM warlock_waiters WHERE {IS_MINE} AND (ticket, holder) < (other.ticket, other.holder))"""
IS_NEXT = f"NOT (:queues AND EXISTS (SELECT 1 {_AHEAD}))"
COUNT_AHEAD = f"SELECT count(*) {_AHEAD}"
JOIN_LINE = """
    INSERT INTO warlock_waiters
    SELECT :thread, :holder, coalesce(max(ticket), 0) + 1, NOW + :seconds FROM warlock_waiters WHERE thread_id = :thread
    ON CONFLICT (thread_id, holder) DO UPDATE SET expires = excluded.expires"""
# A waiter that has only stalled keeps its ticket for a while.
LEAVE_LINE = """
    DELETE FROM warlock_waiters WHERE thread_id = :thread AND (holder = :holder OR expires < NOW - :seconds)"""

_STATUS = "CASE WHEN expires >= NOW THEN 'running' WHEN status = 'new' THEN 'crashed' ELSE status END"
STATUS = f"SELECT {_STATUS} FROM warlock_sessions WHERE thread_id = :thread"
INDEX = f"SELECT session_id, {_STATUS}, expires FROM warlock_sessions WHERE name = :name"

# The ids of checkpoints and notes are clock readings, so they tell when any release last wrote to a session.
# The notes of format 1 have random ids, which the version digit tells apart.
IS_IDLE = f"""
    coalesce(expires, 0) < NOW AND coalesce((
        SELECT checkpoint_id FROM checkpoints WHERE thread_id = own.thread_id AND checkpoint_ns = ''
        ORDER BY checkpoint_id DESC LIMIT 1), '') < :since
    AND (status = 'idle' OR NOT EXISTS (
        SELECT 1 FROM {{writes}} WHERE thread_id = own.thread_id AND checkpoint_ns = '' AND channel = '{NOTE}'
        AND substr(task_id, 15, 1) = '6' AND task_id >= :since))"""
IDLE_PAGE = f"""
    SELECT thread_id, session_id, {_STATUS}, CASE WHEN name = :name THEN {IS_IDLE} END FROM warlock_sessions AS own
    WHERE thread_id > :after ORDER BY thread_id LIMIT :size"""

PUT_ROW = """
    INSERT INTO warlock_transcript VALUES (:thread, :key, :type, :value)
    ON CONFLICT (thread_id, key) DO UPDATE SET type = excluded.type, value = excluded.value"""
DROP_ROW = "DELETE FROM warlock_transcript WHERE thread_id = :thread AND key = :key"
