-- Merges news into the tops of sources, and drops the sources with the oldest heads when there are too many.
-- ARGV is the most sources and entries to hold, the state that is expected and its successor if it is to change, and
-- then each source with its news. It returns the state that it found, and the server's identity.
local tops, by_head = KEYS[1], KEYS[2]
local most, entries, expected, successor = tonumber(ARGV[1]), tonumber(ARGV[2]), ARGV[3], ARGV[4]
local FLOOR, STATE, DIGITS = '\255floor', '\255state', 20
-- Finds the place of an entry that is one too many.
local SURPLUS = '^' .. string.rep('[^\255]+\255', entries) .. '()[^\255]+\255'

local function time(text, at) return string.sub(text, at, at + DIGITS - 1) end

-- The top that allows for one more item. An entry takes its place by time, and a bound cuts off what is not later.
local function with(top, item)
  local at, is_bound = 1, #item == DIGITS
  while true do
    local here, parting = time(top, at), string.find(top, '\255', at, true)
    if here < time(item, 1) or (is_bound and here == item) then break end
    if not parting or string.sub(top, at, parting - 1) == item then return top end
    at = parting + 1
  end
  if is_bound then return string.sub(top, 1, at - 1) .. item end
  top = string.sub(top, 1, at - 1) .. item .. '\255' .. string.sub(top, at)
  local surplus = string.match(top, SURPLUS)
  return surplus and with(top, time(top, surplus)) or top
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
  local top = old
  for item in string.gmatch(ARGV[i + 1], '[^\255]+') do top = with(top, item) end
  if top ~= old then
    redis.call('HSET', tops, ARGV[i], top)
    redis.call('ZADD', by_head, time(top, 1), ARGV[i])
  end
end

-- About twice as many as it can have added, so that a limit which was lowered is reached in short steps.
local excess = math.min(redis.call('ZCARD', by_head) - most, #ARGV)
if excess > 0 then
  local oldest = redis.call('ZPOPMIN', by_head, excess)
  for i = 1, #oldest, 2 do
    local top = redis.call('HGET', tops, oldest[i])
    if top and time(top, 1) > floor then floor = time(top, 1) end
    redis.call('HDEL', tops, oldest[i])
  end
  redis.call('HSET', tops, FLOOR, floor)
end
return found
