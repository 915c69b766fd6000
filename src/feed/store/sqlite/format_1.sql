-- Times are microseconds since 1970. `id` and `list` are the ids of subjects and lists.

-- Events, objects, marks and jobs, each as the JSON of the operation that would create it.
CREATE TABLE records (id BLOB NOT NULL UNIQUE, written INTEGER NOT NULL, body TEXT NOT NULL) STRICT;

-- Subscriptions outnumber everything else, so they are not spelled out as JSON.
CREATE TABLE subscriptions (
    timeline TEXT NOT NULL,
    source TEXT NOT NULL,
    time INTEGER NOT NULL,
    since INTEGER,
    backlink TEXT,
    written INTEGER NOT NULL,
    PRIMARY KEY (timeline, source)
) STRICT, WITHOUT ROWID;

CREATE TABLE entries (
    list BLOB NOT NULL,
    time INTEGER NOT NULL,
    key TEXT NOT NULL,
    since INTEGER,
    PRIMARY KEY (list, time, key)
) STRICT, WITHOUT ROWID;

CREATE TABLE lengths (
    prefix BLOB NOT NULL,
    part TEXT NOT NULL,
    length INTEGER NOT NULL,
    PRIMARY KEY (prefix, part)
) STRICT, WITHOUT ROWID;

-- One row for each commit. The last is never trimmed: it carries the numbering and the store's clock.
CREATE TABLE journal (number INTEGER PRIMARY KEY, epoch INTEGER NOT NULL, clock INTEGER NOT NULL, notices TEXT NOT NULL) STRICT;
INSERT INTO journal VALUES (0, random(), 0, '[]');

-- How far the relay has published, in at most one row. The journal is not trimmed past it.
CREATE TABLE pin (epoch INTEGER NOT NULL, number INTEGER NOT NULL) STRICT;
