-- Put before every script. The keys:
--   mayday:r:KEY    a record: its version as 16 hex digits, then its value
--   mayday:m:KEY    the lists that the record is on, as a MessagePack map
--   mayday:l:NAME   a list: a sorted set of record keys
--   mayday:c:KEY    a counter: used and held, as two little-endian doubles
--   mayday:expiry   a sorted set of r:KEY and c:KEY, by when they may be swept
--   mayday:done:ID  the reply to a recent commit, in case it is sent again
--   mayday:identity a hash: the store's `id`, each process's last commit, the last commit's `time`,
--                   the kind of loss if it is `lost`, and each id that it `replaces`
-- Versions stay strings throughout: a Lua number has only 53 bits.
local call = redis.call
local EXPIRY, IDENTITY = 'mayday:expiry', 'mayday:identity'

-- Out of memory, Redis refuses a script's first write or none, and never a deletion.
local function ignore_memory_limit()
  call('DEL', 'mayday:nothing')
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

-- `item` is r:KEY or c:KEY.
local function remove(item)
  if item:sub(1, 1) == 'r' then
    unlist(item:sub(3))
  end
  call('ZREM', EXPIRY, item)
  return call('DEL', 'mayday:' .. item)
end
