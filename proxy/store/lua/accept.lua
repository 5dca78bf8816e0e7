-- ARGV holds a new id, and the kinds of loss that may be accepted. Replies with the kind there was.
-- Processes that knew an id which this one replaces take the store as it now is.
local id, lost = unpack(call('HMGET', IDENTITY, 'id', 'lost'))
for i = 2, #ARGV do
  if lost == ARGV[i] then
    call('HDEL', IDENTITY, 'lost')
    call('HSET', IDENTITY, 'id', ARGV[1])
    if id then
      call('HSET', IDENTITY, 'replaces:' .. id, '1')
    end
  end
end
return lost or ''
