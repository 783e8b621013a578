-- Guards a write that may or may not follow a miss, and keeps no one waiting. See docs/scripts.md.
--   KEYS: key, its lease table
--   ARGV: "begin", a new random token. Returns the key's watch, which all who miss it share until an invalidation.
--   ARGV: "set" or "add", a watch, value, TTL ms or "forever". Returns 1, or 0 if the value was not stored.
local action, token, value, ttl = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local is_write = (action == 'set' or action == 'add') and #ARGV == 4 and
    (ttl == 'forever' or (#ttl <= 13 and string.find(ttl, '^[1-9]%d*$')))
if #KEYS ~= 2 or not (is_write or (action == 'begin' and #ARGV == 2 and token ~= '')) then
    return redis.error_reply('ERR watch.lua takes a key and its lease table, then "begin" and a unique token, or ' ..
        '"set" or "add", the watch, the value and the TTL in ms')
end
if KEYS[2] ~= 'cachewarden:leases' and not string.find(KEYS[2], '^cachewarden:leases:{%d+}$') then
    return redis.error_reply('ERR the lease table is cachewarden:leases, or in a Cluster cachewarden:leases:{<number>}')
end

-- Another's lease serves as a watch too: an invalidation removes either. get.lua takes a watch for no lease.
local field = redis.call('HMGET', KEYS[2], KEYS[1])[1]
local watch = field and (string.match(field, '^watch %d+ (.*)$') or field)
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local TABLE_LIFE_MS = 600000

local function time_of(text) -- when a lease ends, or when a watch was last used
    return tonumber(string.match(text, '^%S+ (%d+) ') or 0)
end

-- No one gives a watch back, so old fields are found by sampling, as Redis finds expired keys.
local function remove_old_fields()
    local FULL, MOST_FIELDS = 90000, 100000
    local size = redis.call('HLEN', KEYS[2])
    if size >= MOST_FIELDS then
        redis.call('UNLINK', KEYS[2])
        return
    end
    local sample = redis.pcall('HRANDFIELD', KEYS[2], 8, 'WITHVALUES') -- an error, and so empty, before Redis 6.2
    local oldest, oldest_time = nil, now
    for i = 1, #sample, 2 do
        local field_time = time_of(sample[i + 1])
        if field_time < now - TABLE_LIFE_MS then
            redis.call('HDEL', KEYS[2], sample[i])
        end
        if field_time < oldest_time then
            oldest, oldest_time = sample[i], field_time
        end
    end
    if oldest and not field and size >= FULL then
        redis.call('HDEL', KEYS[2], oldest)
    end
end

if action == 'begin' then
    remove_old_fields()
    if not field or time_of(field) <= now then -- a lease that is still held stays as it is
        redis.call('HSET', KEYS[2], KEYS[1], string.format('watch %.0f ', now) .. (watch or token))
    end
    -- A write is refused without its watch, so the table must not expire under a recent one.
    if redis.call('PTTL', KEYS[2]) < TABLE_LIFE_MS then
        redis.call('PEXPIRE', KEYS[2], TABLE_LIFE_MS)
    end
    return watch or token
end

local old = redis.call('MGET', KEYS[1])[1]
if old and action == 'add' then
    return 0
end
if watch ~= token then
    -- The write may have been deliberate, so either value could be the outdated one.
    if old and old ~= value then
        redis.call('DEL', KEYS[1])
    end
    return 0
end
redis.call('HSET', KEYS[2], KEYS[1], string.format('watch %.0f ', now) .. watch)
if ttl == 'forever' then
    redis.call('SET', KEYS[1], value)
else
    redis.call('SET', KEYS[1], value, 'PX', ttl)
end
return 1
