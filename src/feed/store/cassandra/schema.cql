CREATE TABLE IF NOT EXISTS meta (
    name text PRIMARY KEY,
    value bigint
) WITH comment = 'The format version, the highest timestamp in use, and when the tops in Redis were last rebuilt.';

CREATE TABLE IF NOT EXISTS records (
    subject blob PRIMARY KEY,
    written bigint,
    body text,
    segments frozen<list<int>>
) WITH comment = 'One row for each subject. segments holds the segment of each of its list entries.'
  AND compaction = {'class': 'LeveledCompactionStrategy'};

CREATE TABLE IF NOT EXISTS lists (
    list blob,
    segment int,
    time bigint,
    entry text,
    since bigint,
    PRIMARY KEY ((list, segment), time, entry)
) WITH CLUSTERING ORDER BY (time DESC, entry DESC)
  AND comment = 'Lists, in segments of about 10,000 writes.'
  AND compaction = {'class': 'LeveledCompactionStrategy'};

CREATE TABLE IF NOT EXISTS segments (
    list blob,
    part text,
    segment int,
    writes bigint,
    length bigint,
    oldest bigint,
    newest bigint,
    contents frozen<list<frozen<tuple<bigint, text, bigint>>>>,
    PRIMARY KEY (list, part, segment)
) WITH CLUSTERING ORDER BY (part ASC, segment DESC)
  AND comment = 'The directory of each list. A length of -1 is not known. contents is a copy of a small segment of subscriptions.'
  AND compaction = {'class': 'LeveledCompactionStrategy'};

CREATE TABLE IF NOT EXISTS heads (
    source blob PRIMARY KEY,
    newest bigint
) WITH comment = 'The latest time that any event of each source has had. Its timestamp is that time in milliseconds.'
  AND compaction = {'class': 'LeveledCompactionStrategy'}
