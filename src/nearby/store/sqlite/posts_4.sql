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

INSERT INTO spots SELECT cell, time, key, lat, lon FROM posts INDEXED BY by_cell WHERE cell IS NOT NULL;
DROP INDEX by_cell;

-- The new name keeps out a process that still writes format 3, and knows nothing of the spots.
ALTER TABLE posts RENAME TO records;
