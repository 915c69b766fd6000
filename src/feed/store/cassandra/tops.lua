-- Merges news into the tops of sources, and drops the sources with the oldest heads when there are too many.
-- ARGV is the most sources and entries to hold, the state that is expected and its successor if it is to change, and
-- then each source with its news. It returns the state that it found, and the server's identity.
local tops, by_head = KEYS[1], KEYS[2]
local most, entries, expected, successor = tonumber(ARGV[1]), tonumber(ARGV[2]), ARGV[3], ARGV[4]
local FLOOR, STATE, DIGITS = '\255floor', '\255state', 20

local function time(item) return string.sub(item, 1, DIGITS) end
local function is_later(a, b) return time(a) > time(b) end

-- The top that allows for all the items of `text`: the entries that are surely the newest, then a bound on the rest.
local function merged(text)
  local rest, items, seen = '', {}, {}
  for item in string.gmatch(text, '[^\255]+') do
    if #item == DIGITS then
      if item > rest then rest = item end
    elseif not seen[item] then
      seen[item], items[#items + 1] = true, item
    end
  end
  table.sort(items, is_later)
  if items[entries + 1] and is_later(items[entries + 1], rest) then rest = time(items[entries + 1]) end
  while #items > 0 and not is_later(items[#items], rest) do items[#items] = nil end
  items[#items + 1] = rest
  return table.concat(items, '\255')
end

-- A write that has begun must not be refused for want of memory: see `coordinator.lua`.
redis.call('HDEL', tops, '')
local state = redis.call('HGET', tops, STATE) or ''
local found = { state, string.match(redis.call('INFO', 'server'), 'run_id:(%w+)') or '' }
if successor ~= '' then
  if state ~= expected then return found end
  redis.call('HSET', tops, STATE, successor)
end

local floor = redis.call('HGET', tops, FLOOR) or string.rep('0', DIGITS)
for i = 5, #ARGV, 2 do
  local old = redis.call('HGET', tops, ARGV[i]) or floor
  local top = merged(old .. '\255' .. ARGV[i + 1])
  if top ~= old then
    redis.call('HSET', tops, ARGV[i], top)
    redis.call('ZADD', by_head, time(top), ARGV[i])
  end
end

-- About twice as many as it can have added, so that a limit which was lowered is reached in short steps.
local excess = math.min(redis.call('ZCARD', by_head) - most, #ARGV)
if excess > 0 then
  local oldest = redis.call('ZPOPMIN', by_head, excess)
  for i = 1, #oldest, 2 do
    local top = redis.call('HGET', tops, oldest[i])
    if top and is_later(top, floor) then floor = time(top) end
    redis.call('HDEL', tops, oldest[i])
  end
  redis.call('HSET', tops, FLOOR, floor)
end
return found
