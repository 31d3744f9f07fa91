"""The SQLite file: waiting frames, subscriptions and tokens. All of it runs through the committer."""
