-- Stores what the holder of a lease has loaded. See docs/scripts.md.
--   KEYS: key [, its lease table]
--   ARGV: token, value, TTL ms or "forever" [, "absent" | "stale", ms or "forever" | with a table: "provisional"]
--   Returns 1, or 0 if the lease is gone: the key was invalidated meanwhile, or the load took too long.
local token, value, ttl, option, stale = ARGV[1], ARGV[2], ARGV[3], ARGV[4], ARGV[5]
local is_provisional = option == 'provisional' and KEYS[2] and ttl ~= 'forever'
if #KEYS < 1 or #KEYS > 2 or not (#ARGV == 3 or (#ARGV == 4 and (option == 'absent' or is_provisional)) or
    (#ARGV == 5 and option == 'stale')) then
    return redis.error_reply('ERR fill.lua takes one key and optionally its lease table, then the token, the value, ' ..
        'the TTL in ms and optionally "absent", "stale" and a time in ms or, with a lease table, "provisional"')
end

local function is_duration(text)
    return text == 'forever' or (#text <= 13 and string.find(text, '^[1-9]%d*$'))
end
if not is_duration(ttl) or (stale and not is_duration(stale)) then
    return redis.error_reply('ERR a TTL must be a whole number of milliseconds above 0, or "forever"')
end
if KEYS[2] and stale == 'forever' then
    return redis.error_reply('ERR with a lease table, the stale time must be a whole number of milliseconds')
end

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local kind = redis.call('TYPE', KEYS[1]).ok

local function holds_lease_in_key()
    if kind ~= 'hash' then
        return false
    end
    local format, holder, lease_until = unpack(redis.call('HMGET', KEYS[1], 'cachewarden', 'lease', 'lease_until'))
    return format == '1' and holder == token and tonumber(lease_until) > now
end

local function is_key_unchanged(digest, expiry)
    if kind ~= 'string' then
        return kind == 'none' and digest == '-'
    end
    if digest == '-' or redis.sha1hex(redis.call('GET', KEYS[1])) ~= digest then
        return false
    end
    -- PTTL and TIME read the clock apart, so one expiry can come out a little differently.
    local left_ms = redis.call('PTTL', KEYS[1])
    if math.abs((left_ms < 0 and 0 or now + left_ms) - expiry) < 500 then
        return true
    end
    -- It was either set again or only prolonged, so either value may be the outdated one.
    redis.call('DEL', KEYS[1])
    return false
end

local function store_string(lifetime)
    if lifetime then
        redis.call('SET', KEYS[1], value, 'PX', lifetime)
    else
        redis.call('SET', KEYS[1], value)
    end
end

local function jittered_ttl() -- nil for no expiry
    if ttl == 'forever' then
        return nil
    end
    -- Before Redis 7, math.random gives every call the same numbers.
    local fraction = tonumber(string.sub(redis.sha1hex(KEYS[1] .. token .. time[2]), 1, 7), 16) / 0x10000000
    return ttl + math.floor(ttl * fraction / 10)
end

-- The key is left a string or missing, whatever it held.
local function fill_beside_table()
    local lease = redis.call('HMGET', KEYS[2], KEYS[1])[1]
    local lease_until, digest, expiry, holder = string.match(lease or '', '^1 (%d+) (%S+) (%d+) %S+ (.*)$')
    local is_held = holds_lease_in_key() or
        (holder == token and tonumber(lease_until) > now and is_key_unchanged(digest, tonumber(expiry)))
    if is_held and is_provisional then
        store_string(ttl)
        redis.call('HSET', KEYS[2], KEYS[1],
            string.format('1 %.0f %s %.0f provisional ', now + ttl, redis.sha1hex(value), now + ttl) .. token)
        if redis.call('PTTL', KEYS[2]) < tonumber(ttl) then
            redis.call('PEXPIRE', KEYS[2], ttl)
        end
        return 1
    end
    if is_held and option == 'absent' then
        redis.call('DEL', KEYS[1])
    elseif is_held then
        local lifetime = jittered_ttl()
        store_string(lifetime and lifetime + (stale or 0))
    end
    if holder == token then
        redis.call('HDEL', KEYS[2], KEYS[1])
    end
    return is_held and 1 or 0
end

if KEYS[2] then
    return fill_beside_table()
end
if not holds_lease_in_key() then
    return 0
end

local lifetime = jittered_ttl()
if option == 'absent' then
    redis.call('HSET', KEYS[1], 'absent', 1)
    redis.call('HDEL', KEYS[1], 'lease', 'lease_until', 'value', 'fresh_until')
elseif option == 'stale' and lifetime then
    redis.call('HSET', KEYS[1], 'value', value, 'fresh_until', now + lifetime)
    redis.call('HDEL', KEYS[1], 'lease', 'lease_until', 'absent')
    lifetime = stale ~= 'forever' and lifetime + stale or nil
else
    store_string(lifetime)
    return 1
end
if lifetime then
    redis.call('PEXPIRE', KEYS[1], lifetime)
else
    redis.call('PERSIST', KEYS[1])
end
return 1
