-- Sets a cached value and appends the matching write to a stream, both or neither.
--
-- KEYS[1]  the cache key
-- KEYS[2]  the stream; in a Cluster, both keys need the same {hash tag}
-- ARGV[1]  the value
-- ARGV[2]  the write message, as JSON; it may be a group
-- ARGV[3]  optional: the value's lifetime in milliseconds; without it, the value doesn't expire
--
-- Returns the id of the stream entry.

if #KEYS ~= 2 or #ARGV < 2 or #ARGV > 3 or KEYS[1] == KEYS[2] then
    return redis.error_reply('ERR write takes the keys cache key, stream and the arguments value, write [, lifetime]')
end
local lifetime = ARGV[3]
if lifetime and (#lifetime > 15 or not string.match(lifetime, '^[1-9]%d*$')) then
    return redis.error_reply('ERR the lifetime must be a whole number of milliseconds above 0')
end
local is_json, write = pcall(cjson.decode, ARGV[2])
if not is_json or type(write) ~= 'table' or not (write.op or write.writes) then
    return redis.error_reply('ERR the write must be a JSON object with an "op" or "writes"')
end
-- SET replaces a key of any type: with the keys swapped, it would wipe out the stream.
local kind = redis.call('TYPE', KEYS[1]).ok
if kind ~= 'none' and kind ~= 'string' then
    return redis.error_reply('WRONGTYPE the cache key holds a ' .. kind)
end

-- A script is not rolled back, so the one step that can still fail comes first.
local id = redis.call('XADD', KEYS[2], '*', 'write', ARGV[2])
if lifetime then
    redis.call('SET', KEYS[1], ARGV[1], 'PX', lifetime)
else
    redis.call('SET', KEYS[1], ARGV[1])
end
return id
