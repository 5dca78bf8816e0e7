-- One step of a restore. ARGV holds its id and the step. Then `clear` has a scan's cursor, and `set`
-- has pairs: an item with its lists and expiry as MessagePack, and what to store, or '' to delete.
local id, step = ARGV[1], ARGV[2]

if step == 'begin' then
  ignore_memory_limit()
  return call('HSET', IDENTITY, 'lost', 'restoring', 'restore', id)
end
if call('HGET', IDENTITY, 'restore') ~= id then
  return redis.error_reply('ERR another restore has begun, or the store was emptied')
end

if step == 'clear' then
  local cursor, keys = unpack(call('SCAN', ARGV[3], 'MATCH', 'mayday:*', 'COUNT', 1000))
  for _, key in ipairs(keys) do
    if key ~= IDENTITY and key ~= 'mayday:format' then
      call('UNLINK', key)
    end
  end
  return cursor
end

call('HSET', IDENTITY, 'restore', id) -- a first write that a full Redis refuses
for i = 3, #ARGV, 2 do
  local about = cmsgpack.unpack(ARGV[i])
  local item, lists, expires_at = about[1], about[2], about[3]
  remove(item)
  if ARGV[i + 1] ~= '' then
    call('SET', 'mayday:' .. item, ARGV[i + 1])
    if expires_at then
      call('ZADD', EXPIRY, expires_at, item)
    end
    enlist(item:sub(3), lists)
  end
end
return 0
