-- ARGV holds items, each r:KEY or c:KEY.
local stored = {}
for i, item in ipairs(ARGV) do
  stored[i] = call('GET', 'mayday:' .. item)
end
return stored
