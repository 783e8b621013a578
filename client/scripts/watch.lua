-- Guards a write that may or may not follow a miss, and keeps no one waiting. See docs/scripts.md.
--   KEYS: key, its lease table
--   ARGV: "begin", a new random token of letters and digits. Returns the key's watch, or "" if the table is full.
--   ARGV: "set" or "add", a watch, value, TTL ms or "forever". Returns 1 if the value was stored, 0 if the key was
--         invalidated or "add" found a value, and -1 if the table no longer tells.
--   ARGV: "revoke". Ends the key's lease and keeps its watch. Returns 1.
local action, token, value, ttl = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local is_write = (action == 'set' or action == 'add') and #ARGV == 4 and
    (ttl == 'forever' or (#ttl <= 13 and string.find(ttl, '^[1-9]%d*$')))
if #KEYS ~= 2 or not (is_write or (action == 'revoke' and #ARGV == 1) or
    (action == 'begin' and #ARGV == 2 and string.find(token, '^%w+$'))) then
    return redis.error_reply('ERR watch.lua takes a key and its lease table, then "begin" and a unique token of ' ..
        'letters and digits, "revoke", or "set" or "add", the watch, the value and the TTL in ms')
end
if KEYS[2] ~= 'cachewarden:leases' and not string.find(KEYS[2], '^cachewarden:leases:{%d+}$') then
    return redis.error_reply('ERR the lease table is cachewarden:leases, or in a Cluster cachewarden:leases:{<number>}')
end

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local TABLE_LIFE_MS, MOST_FIELDS = 600000, 90000

local function time_of(text) -- when a lease ends, or when a watch was last used
    return tonumber(string.match(text, '^%S+ (%d+) ') or 0)
end

local function watch_in(text) -- a lease carries its key's watch
    return text and (string.match(text, '^watch %d+ (%w+)$') or string.match(text, '^1 %d+ %S+ %d+ watch=(%w+) '))
end

local function keep_watch(name, id)
    redis.call('HSET', KEYS[2], name, string.format('watch %.0f ', now) .. id)
end

-- The table has a watch under its own name, which tells a key's invalidation from the loss of the whole table.
local field, table_field = unpack(redis.call('HMGET', KEYS[2], KEYS[1], KEYS[2]))
local watch, table_watch = watch_in(field), watch_in(table_field)

if action == 'revoke' then
    if watch then
        keep_watch(KEYS[1], watch)
    else
        redis.call('HDEL', KEYS[2], KEYS[1])
    end
    return 1
end

if action == 'begin' then
    -- No one gives a watch back, so old fields are found by sampling, as Redis finds expired keys.
    local sample = redis.pcall('HRANDFIELD', KEYS[2], 8, 'WITHVALUES') -- an error, and so empty, before Redis 6.2
    for i = 1, #sample, 2 do
        if time_of(sample[i + 1]) < now - TABLE_LIFE_MS then
            redis.call('HDEL', KEYS[2], sample[i])
        end
    end
    if redis.call('HLEN', KEYS[2]) >= MOST_FIELDS then
        return ''
    end
    watch, table_watch = watch or token, table_watch or token
    keep_watch(KEYS[2], table_watch)
    local lease, state, holder = string.match(field or '', '^(1 %d+ %S+ %d+ )(%S+)( .*)$')
    if not lease or time_of(field) <= now then
        keep_watch(KEYS[1], watch)
    elseif state == 'provisional' then -- release.lua needs that word
        return ''
    else
        redis.call('HSET', KEYS[2], KEYS[1], lease .. 'watch=' .. watch .. holder)
    end
    if redis.call('PTTL', KEYS[2]) < TABLE_LIFE_MS then
        redis.call('PEXPIRE', KEYS[2], TABLE_LIFE_MS)
    end
    return table_watch .. ':' .. watch
end

local old = redis.call('MGET', KEYS[1])[1]
if old and action == 'add' then
    return 0
end
local table_token, key_token = string.match(token, '^(%w+):(%w+)$')
if not table_watch or table_watch ~= table_token then
    return -1
end
if watch ~= key_token then
    -- The write may have been deliberate, so either value could be the outdated one.
    if old and old ~= value then
        redis.call('DEL', KEYS[1])
    end
    return 0
end
keep_watch(KEYS[1], watch)
if ttl == 'forever' then
    redis.call('SET', KEYS[1], value)
else
    redis.call('SET', KEYS[1], value, 'PX', ttl)
end
return 1
