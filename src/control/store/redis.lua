-- Control state in Redis. KEYS[1] is the prefix of every key, and ARGV[1] names the command.
-- A table is a hash whose values are "version:value". No key expires, so only an allkeys policy could evict one.
local prefix = KEYS[1]
local meta, log, inbox = prefix .. 'meta', prefix .. 'log', prefix .. 'command'
local logged = { runners = true, wishes = true, claims = true }
local FORMAT, ABSENT, PRESENT = 1, 0, -1

local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
-- Lua would print large numbers with an exponent.
local function digits(number) return string.format('%.0f', number) end

-- A server that is out of memory runs a script whose first write takes none. Leases must outlast a full journal.
redis.call('HDEL', meta, '')

local state = redis.call('HMGET', meta, 'server', 'born', 'version', 'number', 'format')
local server = string.match(redis.call('INFO', 'replication'), 'master_replid:(%w+)') or 'unknown'
local born, version, number = state[2], tonumber(state[3] or 0), tonumber(state[4] or 0)
if tonumber(state[5] or FORMAT) > FORMAT then
  return redis.error_reply('the activities have format ' .. state[5] .. '; upgrade platform')
end
-- A server that was emptied, restarted or promoted may have lost writes, so it begins a new epoch.
if state[1] ~= server then
  born = digits(now)
  redis.call('HSET', meta, 'server', server, 'born', born, 'horizon', digits(version), 'format', FORMAT)
end

local function row(name, key, stored)
  local colon = stored and string.find(stored, ':', 1, true)
  if not colon then return { name, key, ABSENT, '' } end
  return { name, key, tonumber(string.sub(stored, 1, colon - 1)), string.sub(stored, colon + 1) }
end

local function get(name, key) return row(name, key, redis.call('HGET', prefix .. name, key)) end

local function all(name, rows)
  local fields = redis.call('HGETALL', prefix .. name)
  for i = 1, #fields, 2 do rows[#rows + 1] = row(name, fields[i], fields[i + 1]) end
  return rows
end

local function write(name, key, at, value)
  if value == cjson.null then
    redis.call('HDEL', prefix .. name, key)
  else
    redis.call('HSET', prefix .. name, key, digits(at) .. ':' .. value)
  end
  if logged[name] then
    number = number + 1
    redis.call('ZADD', log, digits(number), name .. ':' .. key)
  end
end

local function save(log_length)
  redis.call('ZREMRANGEBYSCORE', log, '-inf', digits(number - log_length))
  redis.call('HSET', meta, 'version', digits(version), 'number', digits(number))
end

local commands = {}

function commands.commit(log_length, epoch, transactions)
  local versions = {}
  for i, transaction in ipairs(cjson.decode(transactions)) do
    local holds = epoch == '' or epoch == born
    for _, guard in ipairs(transaction.guards) do
      local found = get(guard[1], guard[2])[3]
      holds = holds and (found == guard[3] or (guard[3] == PRESENT and found ~= ABSENT))
    end
    if holds then
      version = math.max(now, version + 1)
      for _, change in ipairs(transaction.writes) do write(change[1], change[2], version, change[3]) end
      if transaction.takes > 0 then redis.call('LTRIM', inbox, transaction.takes, -1) end
    end
    versions[i] = holds and version
  end
  save(log_length)
  return versions
end

function commands.read(_, name, keys)
  if keys == 'null' then return all(name, {}) end
  local rows = {}
  for i, key in ipairs(cjson.decode(keys)) do rows[i] = get(name, key) end
  return rows
end

function commands.changes(log_length, epoch, after)
  local rows, whole = {}, epoch ~= born or tonumber(after) < number - log_length
  if whole then
    for name in pairs(logged) do all(name, rows) end
  else
    for i, change in ipairs(redis.call('ZRANGEBYSCORE', log, '(' .. after, '+inf')) do
      rows[i] = get(string.match(change, '^(%a+):(.*)$'))
    end
  end
  return { born, number, math.abs(now - born), version, whole and 1 or 0, rows, redis.call('EXISTS', inbox) }
end

function commands.restore(log_length, seen, slack, rows)
  local horizon = math.max(tonumber(seen), tonumber(redis.call('HGET', meta, 'horizon')))
  redis.call('HSET', meta, 'horizon', digits(horizon))
  if horizon - seen > tonumber(slack) then return 0 end
  for _, old in ipairs(cjson.decode(rows)) do
    if get(old.table, old.key)[3] < old.version then write(old.table, old.key, old.version, old.value) end
    version = math.max(version, old.version)
  end
  save(log_length)
  return 1
end

function commands.inbox(_, limit)
  return { redis.call('LRANGE', inbox, 0, limit - 1), redis.call('GET', prefix .. 'running') }
end

return commands[ARGV[1]](tonumber(ARGV[2]), ARGV[3], ARGV[4], ARGV[5])
