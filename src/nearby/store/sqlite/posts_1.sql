-- `body` is the post's JSON, and `time` is microseconds since 1970. The rowid is the order of storing.
CREATE TABLE posts (
    key TEXT NOT NULL UNIQUE,
    source TEXT NOT NULL,
    time INTEGER NOT NULL,
    author TEXT,
    cell INTEGER,
    rank TEXT,
    lat REAL,
    lon REAL,
    body TEXT NOT NULL
) STRICT;

-- A search reads this alone until it knows its page.
CREATE INDEX by_cell ON posts (cell, rank, lat, lon) WHERE cell IS NOT NULL;
CREATE INDEX by_author ON posts (author);

CREATE TABLE markers (key TEXT PRIMARY KEY, floor INTEGER NOT NULL, scrub INTEGER NOT NULL, first TEXT) STRICT, WITHOUT ROWID;

CREATE TABLE generation (number INTEGER NOT NULL) STRICT;
INSERT INTO generation VALUES (0);
