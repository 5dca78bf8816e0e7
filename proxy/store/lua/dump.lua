-- One step of a backup. ARGV holds its id, the step, how many items to take, and a scan's cursor.
-- Replies with the store's loss or '', then the next cursor or the changes left, then the items.
local id, step, count, cursor = unpack(ARGV)
local SECONDS = 30 -- after which a backup that has stopped is forgotten

ignore_memory_limit()
if step == 'end' then
  return call('GET', BACKUP) == id and call('UNLINK', BACKUP, CHANGED)
end
local lost = call('HGET', IDENTITY, 'lost')
if lost then
  return {lost}
end
if step == 'begin' then
  if not call('SET', BACKUP, id, 'NX', 'EX', SECONDS) then
    return redis.error_reply('ERR another backup is running, or stopped less than 30 seconds ago')
  end
  call('UNLINK', CHANGED)
  return {''}
end
if call('GET', BACKUP) ~= id then
  return redis.error_reply('ERR the backup stalled for 30 seconds, or the store was replaced')
end
call('EXPIRE', BACKUP, SECONDS)
call('EXPIRE', CHANGED, 2 * SECONDS)

local further, items
if step == 'scan' then
  further, items = unpack(call('SCAN', cursor, 'MATCH', 'mayday:[rc]:*', 'COUNT', count))
  for i, key in ipairs(items) do
    items[i] = key:sub(#'mayday:' + 1)
  end
else
  items = call('SPOP', CHANGED, count)
  further = call('SCARD', CHANGED)
end
for i, item in ipairs(items) do
  local lists = item:sub(1, 1) == 'r' and call('GET', 'mayday:m:' .. item:sub(3))
  items[i] = {item, call('GET', 'mayday:' .. item), call('ZSCORE', EXPIRY, item), lists}
end
return {'', further, items}
