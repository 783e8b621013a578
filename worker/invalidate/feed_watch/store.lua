-- Merges records into the hash KEYS[1], as feed_record_merge does, and returns what it then holds for each.
-- ARGV holds pairs: field, record. An empty record removes the field.

local LAST, ARRIVED, LOOKED = 2, 3, 12

local function parse(text)
  local times = {}
  for time in string.gmatch(string.match(text, '^1( .*)') or '', '%d+') do
    times[#times + 1] = time
  end
  return times
end

-- Redis lets a script that has begun to write go on when memory is full.
redis.call('HDEL', KEYS[1], '')
local merged = {}
for i = 1, #ARGV, 2 do
  local text = ''
  if ARGV[i + 1] == '' then
    redis.call('HDEL', KEYS[1], ARGV[i])
  else
    local stored = redis.call('HGET', KEYS[1], ARGV[i]) or ''
    local old, new = parse(stored), parse(ARGV[i + 1])
    text = '1'
    for at = 1, #new do
      local by = at == LAST and ARRIVED or math.min(at, LOOKED)
      text = text .. ' ' .. (old[by] and tonumber(old[by]) >= tonumber(new[by]) and old or new)[at]
    end
    if text ~= stored then
      redis.call('HSET', KEYS[1], ARGV[i], text)
    end
  end
  merged[#merged + 1] = text
end
return merged
