"""The SQLite file: waiting frames, subscriptions and tokens. All of it runs on the committer's thread."""
