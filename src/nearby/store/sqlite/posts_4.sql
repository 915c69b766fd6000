-- The index by cell becomes a table, so that a commit can fill it in its own order. A search reads it alone until it
-- knows its page.
CREATE TABLE spots (
    cell INTEGER NOT NULL,
    time INTEGER NOT NULL,
    key TEXT NOT NULL,
    lat REAL NOT NULL,
    lon REAL NOT NULL,
    PRIMARY KEY (cell, time, key)
) STRICT, WITHOUT ROWID;

INSERT INTO spots SELECT cell, time, key, lat, lon FROM posts WHERE cell NOT NULL ORDER BY cell, time, key;
DROP INDEX by_cell;

-- The new name keeps out a process that still writes format 3, whose posts would have no spots.
ALTER TABLE posts RENAME COLUMN exact TO is_exact;
