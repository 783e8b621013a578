-- Merges records into the hash KEYS[1], as feed_record_merge does, and returns what it then holds for each.
-- ARGV holds pairs: field, record. An empty record removes the field.

local function parse(text)
  local newest, last, arrived, settled, swept = string.match(text, '^1 (%d+) (%d+) (%d+) (%d+) (%d+)$')
  return {newest or '0', last or '0', arrived or '0', settled or '0', swept or '0'}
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
    local function greater(at)
      return tonumber(new[at]) > tonumber(old[at]) and new or old
    end
    text = table.concat({'1', greater(1)[1], greater(3)[2], greater(3)[3], greater(4)[4], greater(5)[5]}, ' ')
    if text ~= stored then
      redis.call('HSET', KEYS[1], ARGV[i], text)
    end
  end
  merged[#merged + 1] = text
end
return merged
