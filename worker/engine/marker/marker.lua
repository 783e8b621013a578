-- Reads fields of the marker KEYS[1] and, if each is as expected, writes them.
-- ARGV holds triples: field, expected value ("*" for any, "" for none), new value ("" to only read).
-- Returns the values as they were.

-- Redis lets a script that has begun to write go on when memory is full. This also fails on a replica.
local started = redis.pcall('HDEL', KEYS[1], '')
if type(started) == 'table' then
  return started
end
local found, matches = {}, true
for i = 1, #ARGV, 3 do
  local value = redis.call('HGET', KEYS[1], ARGV[i]) or ''
  found[#found + 1] = value
  matches = matches and (ARGV[i + 1] == '*' or ARGV[i + 1] == value)
end
for i = 1, matches and #ARGV or 0, 3 do
  if ARGV[i + 2] ~= '' and ARGV[i + 2] ~= found[(i + 2) / 3] then
    redis.call('HSET', KEYS[1], ARGV[i], ARGV[i + 2])
  end
end
return found
