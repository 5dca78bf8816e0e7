-- Put before every script. The keys:
--   mayday:r:KEY    a record: its version as 16 hex digits, then its value
--   mayday:m:KEY    the lists that the record is on, as a MessagePack map
--   mayday:l:NAME   a list: a sorted set of record keys
--   mayday:c:KEY    a counter: used and held, as two little-endian doubles
--   mayday:expiry   a sorted set of r:KEY and c:KEY, by when they may be swept
--   mayday:done:ID  the reply to a recent commit, in case it is sent again
--   mayday:identity a hash: the store's `id`, each process's last commit, the last commit's `time`,
--                   the kind of loss if it is `lost`, and each id that it `replaces`
--   mayday:backup   the id of a backup that is running, and in mayday:backup:changed, a set of the
--                   items that it has to read again
-- Versions stay strings throughout: a Lua number has only 53 bits.
local call = redis.call
local EXPIRY, IDENTITY = 'mayday:expiry', 'mayday:identity'
local BACKUP, CHANGED = 'mayday:backup', 'mayday:backup:changed'

-- Out of memory, Redis refuses a script's first write or none, and never a deletion.
local function ignore_memory_limit()
  call('DEL', 'mayday:nothing')
end

-- `item` is r:KEY or c:KEY.
local is_backing_up
local function note_change(item)
  if is_backing_up == nil then
    is_backing_up = call('EXISTS', BACKUP) == 1
  end
  if is_backing_up then
    call('SADD', CHANGED, item)
    call('EXPIRE', CHANGED, '60') -- longer than a backup that has stopped is remembered
  end
end

local function enlist(key, lists)
  for name, score in pairs(lists) do
    call('ZADD', 'mayday:l:' .. name, score, key)
  end
  if next(lists) then
    call('SET', 'mayday:m:' .. key, cmsgpack.pack(lists))
  end
end

local function unlist(key)
  local lists = call('GET', 'mayday:m:' .. key)
  if lists then
    for name in pairs(cmsgpack.unpack(lists)) do
      call('ZREM', 'mayday:l:' .. name, key)
    end
    call('DEL', 'mayday:m:' .. key)
  end
end

local function remove(item)
  if item:sub(1, 1) == 'r' then
    unlist(item:sub(3))
  end
  call('ZREM', EXPIRY, item)
  note_change(item)
  return call('DEL', 'mayday:' .. item)
end
