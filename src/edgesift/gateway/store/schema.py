"""The tables, and opening the file that holds them."""

import sqlite3
from pathlib import Path

from edgesift.errors import EdgesiftError
from edgesift.gateway.limits import MIB

# Step n takes a file from version n to n + 1. Add steps; never edit one that has been released.
MIGRATIONS = (
    """
    CREATE TABLE tokens (
        name TEXT PRIMARY KEY,
        role TEXT NOT NULL,
        digest BLOB NOT NULL
    );
    CREATE TABLE subscriptions (
        key INTEGER PRIMARY KEY AUTOINCREMENT,
        name TEXT NOT NULL UNIQUE,
        rule TEXT NOT NULL,
        deliver TEXT,
        owner TEXT,
        declared INTEGER NOT NULL,
        firm INTEGER NOT NULL, -- 0 if it chose to drop its oldest frames
        backlog INTEGER NOT NULL DEFAULT 0
    );
    CREATE TABLE frames (
        key INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        source TEXT NOT NULL,
        received REAL NOT NULL,
        captured REAL NOT NULL,
        size INTEGER NOT NULL,
        reduced INTEGER NOT NULL,
        firm INTEGER NOT NULL -- how many firm subscriptions wait for it
    );
    CREATE INDEX droppable_frames ON frames (key) WHERE firm = 0;
    CREATE TABLE pieces (
        frame INTEGER NOT NULL,
        start INTEGER NOT NULL,
        data BLOB NOT NULL,
        PRIMARY KEY (frame, start)
    );
    CREATE TABLE deliveries (
        subscription INTEGER NOT NULL,
        frame INTEGER NOT NULL,
        label TEXT NOT NULL,
        confidence REAL NOT NULL,
        exit INTEGER NOT NULL,
        matched TEXT, -- NULL for an audit
        PRIMARY KEY (subscription, frame)
    ) WITHOUT ROWID;
    CREATE INDEX deliveries_of_frame ON deliveries (frame);
    CREATE TABLE keyed_frames (
        number INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        forwarded_to TEXT NOT NULL
    );
    CREATE TABLE last_forwarded (
        number INTEGER PRIMARY KEY,
        subscription INTEGER NOT NULL,
        source TEXT NOT NULL,
        matched TEXT NOT NULL,
        captured REAL NOT NULL,
        scene BLOB NOT NULL,
        UNIQUE (subscription, source, matched)
    );
    CREATE TABLE bytes_spent (
        subscription INTEGER NOT NULL,
        minute INTEGER NOT NULL,
        bytes INTEGER NOT NULL,
        PRIMARY KEY (subscription, minute)
    ) WITHOUT ROWID;

    CREATE TRIGGER delivery_added AFTER INSERT ON deliveries BEGIN
        UPDATE subscriptions SET backlog = backlog + 1 WHERE key = new.subscription;
    END;
    CREATE TRIGGER delivery_removed AFTER DELETE ON deliveries BEGIN
        UPDATE subscriptions SET backlog = backlog - 1 WHERE key = old.subscription;
        DELETE FROM frames WHERE key = old.frame
            AND NOT EXISTS (SELECT 1 FROM deliveries WHERE frame = old.frame);
        UPDATE frames SET firm = firm - (SELECT firm FROM subscriptions WHERE key = old.subscription)
            WHERE key = old.frame;
    END;
    CREATE TRIGGER frame_removed AFTER DELETE ON frames BEGIN
        DELETE FROM pieces WHERE frame = old.key;
    END;
    CREATE TRIGGER firmness_changed AFTER UPDATE OF firm ON subscriptions WHEN new.firm != old.firm BEGIN
        UPDATE frames SET firm = firm + new.firm - old.firm
            WHERE key IN (SELECT frame FROM deliveries WHERE subscription = new.key);
    END;
    CREATE TRIGGER subscription_removed AFTER DELETE ON subscriptions BEGIN
        DELETE FROM last_forwarded WHERE subscription = old.key;
        DELETE FROM bytes_spent WHERE subscription = old.key;
    END;
    """,
    """
    ALTER TABLE deliveries ADD COLUMN unfamiliar INTEGER NOT NULL DEFAULT 0;
    CREATE TABLE last_unfamiliar (
        number INTEGER PRIMARY KEY,
        subscription INTEGER NOT NULL,
        source TEXT NOT NULL,
        received REAL NOT NULL,
        captured REAL NOT NULL,
        detail BLOB NOT NULL,
        UNIQUE (subscription, source)
    );
    CREATE TRIGGER unfamiliar_forgotten AFTER DELETE ON subscriptions BEGIN
        DELETE FROM last_unfamiliar WHERE subscription = old.key;
    END;
    """,
)


def connect(path: Path) -> sqlite3.Connection:
    """Open the outbox at the newest version, and lock it until the connection closes or the process dies."""
    # SQLite gives its log the mode of this file.
    path.touch(mode=0o600)
    path.chmod(0o600)
    connection = sqlite3.connect(path, timeout=0.5, isolation_level=None, check_same_thread=False)
    try:
        _prepare(connection, path)
    except BaseException:
        connection.close()
        raise
    return connection


def _prepare(connection: sqlite3.Connection, path: Path) -> None:
    try:
        connection.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT")
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version > len(MIGRATIONS):
            raise EdgesiftError(
                f"{path} is of version {version} and this release reads up to {len(MIGRATIONS)}: "
                "upgrade edgesift"
            )
        # fullfsync is for macOS, whose fsync stops at the drive's cache. Some builds default to a
        # secure_delete that writes every acknowledged frame a second time, as zeros.
        connection.executescript(
            f"""
            PRAGMA journal_mode = WAL;
            PRAGMA synchronous = FULL;
            PRAGMA fullfsync = ON;
            PRAGMA secure_delete = FAST;
            PRAGMA journal_size_limit = {16 * MIB};
            """
        )
        for reached, step in enumerate(MIGRATIONS[version:], version + 1):
            connection.executescript(f"BEGIN; {step}; PRAGMA user_version = {reached}; COMMIT")
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise EdgesiftError(
                f"another gateway is using {path.parent}: stop it or choose another --state"
            ) from None
        raise EdgesiftError(f"cannot open {path}: {error}") from None
