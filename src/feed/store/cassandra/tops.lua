-- Merges items into the tops of sources, and drops the sources with the oldest heads when there are too many.
-- ARGV is the most sources and entries to hold, the state that is expected and its successor if it is to change, some
-- sources, and then an entry or a bound for each. It returns the state that it found, and the server's identity.
local tops, by_head = KEYS[1], KEYS[2]
local most, entries, expected, successor = tonumber(ARGV[1]), tonumber(ARGV[2]), ARGV[3], ARGV[4]
local items = (#ARGV - 4) / 2
local FLOOR, STATE, PARTING, DIGITS = '\255floor', '\255state', '\255', 20
local find, sub = string.find, string.sub

local function time(text, at) return sub(text, at, at + DIGITS - 1) end

-- An entry that is one too many leaves only its time, as the bound.
local function trimmed(top)
  local parting = 0
  for _ = 1, entries do
    parting = find(top, PARTING, parting + 1, true)
    if not parting then return top end
  end
  return sub(top, 1, parting + DIGITS)
end

-- The top that allows for one more item. An entry takes its place by time, and a bound cuts off what is not later.
local function with(top, item)
  local at, when, is_bound = 1, time(item, 1), #item == DIGITS
  while true do
    local here = time(top, at)
    if here < when or (is_bound and here == when) then break end
    local parting = find(top, PARTING, at, true)
    if not parting or sub(top, at, parting - 1) == item then return top end
    at = parting + 1
  end
  if is_bound then return sub(top, 1, at - 1) .. item end
  return trimmed(sub(top, 1, at - 1) .. item .. PARTING .. sub(top, at))
end

-- A write that has begun must not be refused for want of memory: see `coordinator.lua`.
redis.call('HDEL', tops, '')
local old = redis.call('HMGET', tops, STATE, FLOOR, unpack(ARGV, 5, 4 + items))
local state, floor = old[1] or '', old[2] or string.rep('0', DIGITS)
local found = { state, string.match(redis.call('INFO', 'server'), 'run_id:(%w+)') or '' }
if successor ~= '' then
  if state ~= expected then return found end
  redis.call('HSET', tops, STATE, successor)
end

-- A call costs more than what it does, so each command is called once for all the sources.
local changed, fields, scores = {}, {}, {}
for i = 1, items do
  local source = ARGV[4 + i]
  local before = changed[source] or old[2 + i] or floor
  local top = with(before, ARGV[4 + items + i])
  if top ~= before then changed[source] = top end
end
for source, top in pairs(changed) do
  local n = #fields
  fields[n + 1], fields[n + 2], scores[n + 1], scores[n + 2] = source, top, time(top, 1), source
end
if #fields > 0 then
  redis.call('HSET', tops, unpack(fields))
  redis.call('ZADD', by_head, unpack(scores))
end

-- About twice as many as it can have added, so that a limit which was lowered is reached in short steps.
local excess = math.min(redis.call('ZCARD', by_head) - most, #ARGV)
if excess > 0 then
  local oldest = redis.call('ZRANGE', by_head, 0, excess - 1)
  for _, top in ipairs(redis.call('HMGET', tops, unpack(oldest))) do
    if top and time(top, 1) > floor then floor = time(top, 1) end
  end
  redis.call('HSET', tops, FLOOR, floor)
  redis.call('HDEL', tops, unpack(oldest))
  redis.call('ZREMRANGEBYRANK', by_head, 0, excess - 1)
end
return found
