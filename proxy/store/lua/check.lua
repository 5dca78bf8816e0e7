-- Put before every script that serving runs, whose last two arguments it takes. It stops the script
-- unless this is the store that the process knows, and has every commit that it was told of.
local commit_number = tonumber(table.remove(ARGV))
local known_id, process, acknowledged = table.remove(ARGV):match('(%S+) (%S+) (%S+)')
local identity = call('HMGET', IDENTITY, 'id', 'lost', process, 'time')
local last_commit, last_time = tonumber(identity[3]) or 0, tonumber(identity[4]) or 0
if identity[1] ~= known_id or identity[2] or last_commit < tonumber(acknowledged) then
  return redis.error_reply('STORECHANGED since this connection was made')
end

-- In microseconds. Commits keep it from going back, even if the next primary's clock is behind.
local function store_time(step)
  local time = call('TIME')
  return math.max(time[1] * 1e6 + time[2], last_time + step)
end

