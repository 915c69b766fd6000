-- The new name keeps out a process that still writes format 1.
ALTER TABLE entries RENAME TO lists;

-- An entry that is in several of one name's own, out and dependents lists becomes one row. The last byte of such a
-- list's id was its family, and is now a set of families, one bit for each.
CREATE TABLE shared AS
SELECT
    substr(list, 1, length(list) - 1) AS stem, time, key,
    sum(CASE substr(list, -1) WHEN x'03' THEN 1 WHEN x'01' THEN 2 WHEN x'02' THEN 4 END) AS families
FROM lists WHERE list < x'02' GROUP BY stem, time, key;

DELETE FROM lists WHERE list < x'02';
INSERT INTO lists SELECT unhex(hex(stem) || '0' || families), time, key, NULL FROM shared;
DROP TABLE shared;
