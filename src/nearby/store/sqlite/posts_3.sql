-- Each fact of a post stands once, which halves a row. The rowid is still the order of storing.
CREATE TABLE posts_3 (
    key TEXT NOT NULL UNIQUE,
    source TEXT NOT NULL,
    time INTEGER NOT NULL, -- microseconds since 1970
    version INTEGER NOT NULL,
    cell INTEGER,
    lat REAL,
    lon REAL,
    exact INTEGER NOT NULL, -- whether `lat` and `lon` are its own point, and not the middle of its place
    author TEXT,
    handle TEXT,
    name TEXT,
    lang TEXT,
    reply_to TEXT,
    place TEXT, -- JSON
    url TEXT NOT NULL,
    text TEXT NOT NULL,
    run INTEGER NOT NULL
) STRICT;

INSERT INTO posts_3 (
    rowid, key, source, time, version, cell, lat, lon, exact, author, handle, name, lang, reply_to, place, url, text, run)
SELECT
    rowid, key, source, time, CAST(coalesce(body ->> '$.data.version', 0) AS INTEGER), cell, lat, lon,
    body -> '$.location' IS NOT NULL,
    author, body ->> '$.objects.author.data.handle', body ->> '$.objects.author.data.name',
    body ->> '$.data.lang', body ->> '$.data.reply_to', body -> '$.data.place', body ->> '$.data.url',
    body ->> '$.data.text', run
FROM posts ORDER BY rowid;

DROP TABLE posts;
ALTER TABLE posts_3 RENAME TO posts;

-- A search reads this alone until it knows its page.
CREATE INDEX by_cell ON posts (cell, time, key, lat, lon) WHERE cell IS NOT NULL;
CREATE INDEX by_author ON posts (run, author);
