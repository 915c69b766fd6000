-- Authors come in no order, so an index by author alone has a page rewritten for nearly every post once it is large.
-- `run` numbers stretches of the order of storing, which keeps the part of the index that changes small.
ALTER TABLE posts ADD COLUMN run INTEGER NOT NULL DEFAULT 0;
DROP INDEX by_author;
CREATE INDEX by_author ON posts (run, author);
