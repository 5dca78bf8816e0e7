-- ARGV[1] is the commit as MessagePack, and the records' values follow it in order.
-- The reply is one letter (stale, over or applied) and then packed counts. One that is applied ends
-- with the store's time.
local REMEMBER_SECONDS, MAX_COUNT = '120', 2 ^ 53
local id, expect, puts, adds = unpack(cmsgpack.unpack(ARGV[1]))
local writes = #puts > 0 or #adds > 0
local done = 'mayday:done:' .. id

local function applied(reply)
  local now = store_time(writes and 1 or 0)
  if writes then
    -- A commit that its process gave up on can arrive after a later one.
    call('HSET', IDENTITY, process, math.max(commit_number, last_commit), 'time', now)
  end
  return reply .. struct.pack('<d', now)
end

local earlier = writes and call('GET', done)
if earlier then
  ignore_memory_limit()
  return applied(earlier) -- a write, so that a WAIT after it covers the first attempt too
end

for key, version in pairs(expect) do
  if call('GETRANGE', 'mayday:r:' .. key, '0', '15') ~= version then
    return 's'
  end
end
if not writes then
  return applied('a')
end

local function bounded(count)
  return math.max(-MAX_COUNT, math.min(count, MAX_COUNT))
end

local counts = {}
for i, add in ipairs(adds) do
  local stored, used, held, limit = call('GET', 'mayday:c:' .. add[1]), 0, 0, add[4]
  if stored then
    used, held = struct.unpack('<dd', stored)
  end
  local new_used, new_held = bounded(used + add[2]), bounded(held + add[3])
  if limit and new_used > limit - new_held then -- their sum might be rounded
    return 'o' .. struct.pack('<Idd', i - 1, used, held)
  end
  counts[i] = struct.pack('<dd', new_used, new_held)
end

-- So that a full Redis refuses the commit, its first write must be one that needs memory.
local reply = 'a' .. table.concat(counts)
call('SET', done, reply, 'EX', REMEMBER_SECONDS)

for i, add in ipairs(adds) do
  call('SET', 'mayday:c:' .. add[1], counts[i])
  note_change('c:' .. add[1])
  if add[5] then
    call('ZADD', EXPIRY, add[5], 'c:' .. add[1])
  end
end

local value_at = 1
for _, put in ipairs(puts) do
  local key, has_value, expires_at, lists = put[1], put[2], put[3], put[4]
  if has_value then
    value_at = value_at + 1
    call('SET', 'mayday:r:' .. key, ARGV[value_at])
    note_change('r:' .. key)
    if expires_at then
      call('ZADD', EXPIRY, expires_at, 'r:' .. key)
    else
      call('ZREM', EXPIRY, 'r:' .. key)
    end
    if lists then
      unlist(key)
      enlist(key, lists)
    end
  else
    remove('r:' .. key)
  end
end
return applied(reply)
