-- For a new connection. ARGV holds the id that the process knows, or '', the process, the last of
-- its commits that must be here, and an id for a store that has none.
-- Replies with the kind of loss, or else with '', the store's id and the process's last commit.
local known_id, process, required, new_id = unpack(ARGV)
local replaces = 'replaces:' .. known_id
local id, lost, last_commit, is_replaced =
  unpack(call('HMGET', IDENTITY, 'id', 'lost', process, replaces))
last_commit = tonumber(last_commit) or 0

if known_id ~= '' and not is_replaced then
  if not id then
    lost = lost or (call('EXISTS', 'mayday:format') == 1 and 'older' or 'empty')
  elseif id ~= known_id then
    lost = lost or 'another'
  elseif last_commit < tonumber(required) then
    lost = lost or 'older'
  end
  if lost then -- for processes that can't tell. A read-only Redis refuses the note.
    pcall(function()
      ignore_memory_limit()
      call('HSET', IDENTITY, 'lost', lost, replaces, '1')
    end)
  end
end
if lost then
  return {lost, '', 0}
end
if not id then
  ignore_memory_limit()
  call('HSET', IDENTITY, 'id', new_id)
end
return {'', id or new_id, last_commit}
