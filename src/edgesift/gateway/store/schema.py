"""The tables of the outbox, and reading a delivery from their rows."""

from collections.abc import Sequence

from pydantic import TypeAdapter

from edgesift.gateway.api.schemas import Delivery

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
    ALTER TABLE frames ADD COLUMN original_path TEXT;
    ALTER TABLE keyed_frames ADD COLUMN settled TEXT NOT NULL DEFAULT '[]'; -- who took or skipped it
    UPDATE keyed_frames SET settled = (
        SELECT json_group_array(subscriptions.key)
        FROM json_each(forwarded_to) JOIN subscriptions ON name = value
    );
    ALTER TABLE last_forwarded ADD COLUMN received REAL NOT NULL DEFAULT 0;
    DELETE FROM last_forwarded WHERE number NOT IN (
        SELECT max(number) FROM last_forwarded GROUP BY subscription, source
    );
    CREATE UNIQUE INDEX last_of_source ON last_forwarded (subscription, source);
    ALTER TABLE pieces ADD COLUMN checksum INTEGER; -- CRC-32; NULL for a frame from version 1
    ALTER TABLE deliveries ADD COLUMN refusal TEXT; -- why it is set aside
    CREATE INDEX deliveries_by_refusal ON deliveries (subscription, refusal, frame);

    ALTER TABLE subscriptions ADD COLUMN held INTEGER NOT NULL DEFAULT 0; -- the bytes of its backlog
    UPDATE subscriptions SET held = (
        SELECT total(size) FROM deliveries JOIN frames ON frames.key = frame
        WHERE subscription = subscriptions.key
    );
    CREATE TRIGGER held_added AFTER INSERT ON deliveries BEGIN
        UPDATE frames SET firm = firm + (SELECT firm FROM subscriptions WHERE key = new.subscription)
            WHERE key = new.frame;
        UPDATE subscriptions SET held = held + (SELECT total(size) FROM frames WHERE key = new.frame)
            WHERE key = new.subscription;
    END;
    CREATE TRIGGER held_removed BEFORE DELETE ON deliveries BEGIN
        UPDATE subscriptions SET held = held - (SELECT total(size) FROM frames WHERE key = old.frame)
            WHERE key = old.subscription;
    END;
    CREATE TABLE usage (bytes INTEGER NOT NULL); -- of all frames, each once
    INSERT INTO usage SELECT total(size) FROM frames;
    CREATE TRIGGER usage_added AFTER INSERT ON frames BEGIN
        UPDATE usage SET bytes = bytes + new.size;
    END;
    CREATE TRIGGER usage_removed AFTER DELETE ON frames BEGIN
        UPDATE usage SET bytes = bytes - old.size;
    END;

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

    ALTER TABLE deliveries ADD COLUMN details TEXT; -- JSON, with the fields that few deliveries have
    CREATE TABLE states (
        number INTEGER PRIMARY KEY,
        subscription INTEGER NOT NULL,
        source TEXT NOT NULL,
        state TEXT NOT NULL,
        UNIQUE (subscription, source)
    );
    CREATE TRIGGER states_forgotten AFTER DELETE ON subscriptions BEGIN
        DELETE FROM states WHERE subscription = old.key;
    END;
    """,
)


_FIELDS = (
    *("id", "label", "confidence", "exit", "unfamiliar", "matched"),
    *("source", "original_path", "received", "captured", "size", "reduced", "details"),
)
_read_details = TypeAdapter(dict[str, object]).validate_json
# A left join, so that a delivery whose frame is gone fails, and is not passed over.
DELIVERIES = (
    f"SELECT subscription, frame, {', '.join(_FIELDS)} FROM deliveries LEFT JOIN frames ON key = frame"
)


def delivery_of(row: Sequence[object]) -> Delivery:
    fields = dict(zip(_FIELDS, row[2:], strict=True))
    if details := fields.pop("details"):
        fields |= _read_details(str(details))
    is_audit = fields["matched"] is None and not fields.get("context")
    return Delivery.model_validate(fields | {"audit": is_audit})
