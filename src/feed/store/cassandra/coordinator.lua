-- The feed's state in Redis: a clock, the writes in progress, and the journal. ARGV[1] names the command.
local meta, locks, leases, journal = KEYS[1], KEYS[2], KEYS[3], KEYS[4]

local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
-- Lua would print large numbers with an exponent.
local function digits(number) return string.format('%.0f', number) end
local function write_key(id) return meta .. ':write:' .. id end
local function owns(id, owner) return redis.call('HGET', write_key(id), 'owner') == owner end

-- A server that is out of memory refuses a script at its first write, unless that one takes no memory. Only new writes
-- to the feeds may be refused: all the rest is what frees the journal again.
if ARGV[1] ~= 'announce' then redis.call('HDEL', meta, '') end
redis.call('HSETNX', meta, 'epoch', digits(now))

-- Takes `ticks` of a clock that never repeats or falls below `floor`, and returns the time before the first.
local function tick(ticks, floor)
  local start = math.max(now, floor, tonumber(redis.call('HGET', meta, 'clock') or 0))
  redis.call('HSET', meta, 'clock', digits(start + ticks))
  return start
end

-- Calls a command on the locks for all of `values`, of which Lua can unpack only a few thousand at once.
-- It returns the reply to each part.
local PART = 1000
local function on_locks(command, values)
  local replies = {}
  for first = 1, #values, PART do
    replies[#replies + 1] = redis.call(command, locks, unpack(values, first, math.min(first + PART - 1, #values)))
  end
  return replies
end

local function release(id)
  on_locks('HDEL', cmsgpack.unpack(redis.call('HGET', write_key(id), 'subjects')))
  redis.call('DEL', write_key(id))
  redis.call('ZREM', leases, id)
end

local commands = {}

-- Locks all of ARGV[7…] and takes `ticks`. Returns the time before those, or else the indexes of any that are held.
function commands.announce(id, owner, lease, ticks, began)
  local held, subjects, fields = {}, {}, {}
  for i = 1, #ARGV - 6 do
    subjects[i], fields[2 * i - 1], fields[2 * i] = ARGV[6 + i], ARGV[6 + i], id
  end
  for part, holders in ipairs(on_locks('HMGET', subjects)) do
    for i, holder in ipairs(holders) do
      if holder then held[#held + 1] = (part - 1) * PART + i - 1 end
    end
  end
  if #held > 0 then return { false, held } end
  on_locks('HSET', fields)
  redis.call('HSET', write_key(id), 'owner', owner, 'began', began, 'subjects', cmsgpack.pack(subjects))
  redis.call('ZADD', leases, digits(now + lease), id)
  return { tick(tonumber(ticks), 0), held }
end

function commands.renew(id, owner, lease)
  return owns(id, owner) and redis.call('ZADD', leases, digits(now + lease), id)
end

function commands.stamp(id, owner, ticks, floor)
  return owns(id, owner) and tick(tonumber(ticks), tonumber(floor))
end

function commands.intend(id, owner, intents)
  return owns(id, owner) and redis.call('HSET', write_key(id), 'intents', intents)
end

-- Returns a fresh timestamp, then the total writes of each segment in ARGV[5…] (name, total last seen, growth).
-- Writers would overwrite one another's totals in Cassandra, so they add up here while a segment is busy.
function commands.tally(_, _, floor)
  local result = { tick(1, tonumber(floor)) + 1 }
  for i = 5, #ARGV, 3 do
    local key = meta .. ':writes:' .. ARGV[i]
    local total = math.max(tonumber(redis.call('GET', key) or 0), tonumber(ARGV[i + 1])) + ARGV[i + 2]
    redis.call('SET', key, total, 'EX', 10)
    result[#result + 1] = total
  end
  return result
end

-- The notices go out even if the write was taken over or forgotten, since its rows may have landed.
function commands.finish(id, owner, notices)
  if notices ~= '[]' then
    redis.call('XADD', journal, digits(redis.call('HINCRBY', meta, 'number', 1)) .. '-0', 'notices', notices)
  end
  if not owns(id, owner) then return false end
  release(id)
  return 1
end

-- Hands a failed write to the sweepers, or just unlocks it if it wrote nothing.
function commands.abandon(id, owner)
  if not owns(id, owner) then return false end
  if redis.call('HEXISTS', write_key(id), 'intents') == 1 then return redis.call('ZADD', leases, digits(now), id) end
  release(id)
  return 1
end

-- Takes over one write whose lease has run out, and returns its id and intents.
function commands.adopt(_, owner, lease)
  local id = redis.call('ZRANGEBYSCORE', leases, '-inf', digits(now), 'LIMIT', 0, 1)[1]
  if not id then return false end
  redis.call('HSET', write_key(id), 'owner', owner)
  redis.call('HSETNX', write_key(id), 'subjects', cmsgpack.pack({}))
  redis.call('ZADD', leases, digits(now + lease), id)
  return { id, redis.call('HGET', write_key(id), 'intents') or '[[],[]]' }
end

-- The journal's epoch and its last number. A server that restarted or took over may have lost the journal's tail
-- and numbered other commits alike, so its identity is part of the epoch.
local function journal_end()
  local state = redis.call('HMGET', meta, 'epoch', 'number')
  local server = string.match(redis.call('INFO', 'server'), 'run_id:(%w+)') or ''
  return tonumber(string.sub(redis.sha1hex(state[1] .. server), 1, 12), 16), tonumber(state[2] or 0)
end

-- Returns the epoch, the number before the oldest commit, the last number, and the pin.
function commands.pin(change, to_epoch, to_number)
  local epoch, last = journal_end()
  local oldest = redis.call('XRANGE', journal, '-', '+', 'COUNT', 1)[1]
  local start = oldest and string.match(oldest[1], '%d+') - 1 or last
  if change == 'move' then
    redis.call('HSET', meta, 'pin_epoch', to_epoch, 'pin', to_number)
  elseif change == 'remove' then
    redis.call('HDEL', meta, 'pin_epoch', 'pin')
  elseif change == 'ensure' and redis.call('HEXISTS', meta, 'pin') == 0 then
    redis.call('HSET', meta, 'pin_epoch', digits(epoch), 'pin', digits(start))
  end
  return { epoch, start, last, redis.call('HMGET', meta, 'pin_epoch', 'pin') }
end

-- Returns the epoch, the last number, the commits past `after`, and when each write in progress began. That is by its
-- server's clock, which dates its events.
function commands.read(after, count)
  local began = {}
  for _, id in ipairs(redis.call('ZRANGE', leases, 0, -1)) do
    began[#began + 1] = redis.call('HGET', write_key(id), 'began') or nil
  end
  local epoch, last = journal_end()
  local commits, bytes = {}, 0
  while after ~= '' and #commits < tonumber(count) and bytes < 1048576 do
    local commit = redis.call('XRANGE', journal, '(' .. after .. '-0', '+', 'COUNT', 1)[1]
    if not commit then break end
    after, bytes = string.match(commit[1], '%d+'), bytes + #commit[2][2]
    commits[#commits + 1] = { tonumber(after), commit[2][2] }
  end
  return { epoch, last, commits, began }
end

-- Once in every `age`, drops what was already there the time before, as far as the pin.
function commands.trim(age)
  local state = redis.call('HMGET', meta, 'trimmed_at', 'trim_to', 'number', 'pin')
  if math.abs(now - (state[1] or 0)) >= tonumber(age) then
    local last = math.min(tonumber(state[2] or 0), tonumber(state[4]) or math.huge)
    redis.call('XTRIM', journal, 'MINID', digits(last + 1) .. '-0')
    redis.call('HSET', meta, 'trimmed_at', digits(now), 'trim_to', state[3] or 0)
  end
  return 1
end

function commands.destroy()
  for _, id in ipairs(redis.call('ZRANGE', leases, 0, -1)) do redis.call('DEL', write_key(id)) end
  return redis.call('DEL', meta, locks, leases, journal)
end

return commands[ARGV[1]](ARGV[2], ARGV[3], ARGV[4], ARGV[5], ARGV[6])
