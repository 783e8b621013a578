-- Stores what the holder of a lease has loaded. See docs/scripts.md.
--   KEYS: key [, its lease table [, more keys of that table]]
--   ARGV: token, a value for each key, TTL ms or "forever"
--         [, "absent" | "stale", ms or "forever" | with a lease table: "provisional"]
--   Returns 1, or 0 if the lease is gone: the key was invalidated meanwhile, or the load took too long.
--   For several keys, returns a list of those numbers.
local count = KEYS[2] and #KEYS - 1 or #KEYS
local token, ttl, option, stale = ARGV[1], ARGV[count + 2], ARGV[count + 3], ARGV[count + 4]
local is_provisional = option == 'provisional' and KEYS[2] and ttl ~= 'forever'
local options = #ARGV - count - 2
if count < 1 or count > 1000 or not (options == 0 or (options == 1 and (option == 'absent' or is_provisional)) or
    (options == 2 and option == 'stale')) then
    return redis.error_reply('ERR fill.lua takes one key, optionally its lease table and up to 999 more keys, then ' ..
        'the token, a value for each key, the TTL in ms and optionally "absent", "stale" and a time in ms or, with ' ..
        'a lease table, "provisional"')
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

local function holds_lease_in_key()
    if redis.call('TYPE', KEYS[1]).ok ~= 'hash' then
        return false
    end
    local format, holder, lease_until = unpack(redis.call('HMGET', KEYS[1], 'cachewarden', 'lease', 'lease_until'))
    return format == '1' and holder == token and tonumber(lease_until) > now
end

local function store_string(value, lifetime, ...)
    if lifetime then
        return redis.call('SET', KEYS[1], value, 'PX', lifetime, ...)
    end
    return redis.call('SET', KEYS[1], value, ...)
end

-- Before Redis 7, math.random gives every call the same numbers.
local ttl_ms = tonumber(ttl)
local fraction = ttl_ms and not is_provisional and
    tonumber(string.sub(redis.sha1hex(KEYS[1] .. token .. time[2]), 1, 7), 16) / 0x10000000

local function jittered_ttl() -- nil for no expiry
    if not ttl_ms then
        return nil
    end
    fraction = (fraction + 0.6180339887) % 1 -- steps of the golden ratio spread any number of keys evenly
    local jitter = ttl_ms * fraction / 10
    return ttl_ms + (jitter - jitter % 1)
end

-- With a lease table, each key is left a string or missing, whatever it held.
if KEYS[2] then
    local function has_expiry(expiry)
        -- PTTL and TIME read the clock apart, so one expiry can come out a little differently.
        local left_ms = redis.call('PTTL', KEYS[1])
        local difference = (left_ms < 0 and 0 or now + left_ms) - expiry
        if difference > -500 and difference < 500 then
            return true
        end
        -- It was either set again or only prolonged, so either value may be the outdated one.
        redis.call('DEL', KEYS[1])
        return false
    end

    local leases, olds = redis.call('HMGET', KEYS[2], KEYS[1], unpack(KEYS, 3)), nil
    local replies, renewed, ended = {}, {}, {}
    local renewed_until = is_provisional and string.format(' %.0f ', now + ttl_ms)
    local parsed, lease_until, digest, expiry, state, holder
    for i = 1, count do
        if i > 1 then
            -- Each key takes its turn as KEYS[1], because some proxies refuse a script that names a key in another way.
            KEYS[1] = KEYS[i + 1]
        end
        if leases[i] ~= parsed then
            parsed = leases[i]
            lease_until, digest, expiry, state, holder = string.match(parsed or '', '^1 (%d+) (%S+) (%d+) (%S+) (.*)$')
            lease_until = holder == token and tonumber(lease_until) or 0
        end
        local value, lifetime = ARGV[i + 1], is_provisional and ttl or jittered_ttl()
        lifetime = lifetime and stale and lifetime + stale or lifetime

        local old, is_unchanged, is_filled
        if lease_until > now and digest ~= '-' then
            olds = olds or redis.call('MGET', KEYS[1], unpack(KEYS, 3))
            old = olds[i]
            is_unchanged = old and redis.sha1hex(old) == digest and has_expiry(expiry)
        elseif lease_until > now and option == 'absent' then
            is_filled = redis.call('PTTL', KEYS[1]) == -2
        elseif lease_until > now then
            is_filled = store_string(value, lifetime, 'NX')
        end
        if not is_filled and (is_unchanged or holds_lease_in_key()) then
            if option == 'absent' then
                redis.call('DEL', KEYS[1])
            elseif value == old and lifetime then
                redis.call('PEXPIRE', KEYS[1], lifetime)
            else
                store_string(value, lifetime)
            end
            is_filled = true
        end

        replies[i] = is_filled and 1 or 0
        if is_filled and is_provisional then
            local size = #renewed
            renewed[size + 1] = KEYS[1]
            renewed[size + 2] = '1' .. renewed_until .. redis.sha1hex(value) .. renewed_until .. 'provisional ' .. token
        elseif holder == token and state ~= 'final' and state ~= 'provisional' then -- it carries a watch
            redis.call('HSET', KEYS[2], KEYS[1], string.format('watch %.0f ', now) .. string.match(state, '%w*$'))
        elseif holder == token then
            ended[#ended + 1] = KEYS[1]
        end
    end

    if renewed[1] then
        redis.call('HSET', KEYS[2], unpack(renewed))
        if redis.call('PTTL', KEYS[2]) < ttl_ms then
            redis.call('PEXPIRE', KEYS[2], ttl)
        end
    end
    if ended[1] then
        redis.call('HDEL', KEYS[2], unpack(ended))
    end
    return count > 1 and replies or replies[1]
end

if not holds_lease_in_key() then
    return 0
end

local value, lifetime = ARGV[2], jittered_ttl()
if option == 'absent' then
    redis.call('HSET', KEYS[1], 'absent', 1)
    redis.call('HDEL', KEYS[1], 'lease', 'lease_until', 'value', 'fresh_until')
elseif option == 'stale' and lifetime then
    redis.call('HSET', KEYS[1], 'value', value, 'fresh_until', now + lifetime)
    redis.call('HDEL', KEYS[1], 'lease', 'lease_until', 'absent')
    lifetime = stale ~= 'forever' and lifetime + stale or nil
else
    store_string(value, lifetime)
    return 1
end
if lifetime then
    redis.call('PEXPIRE', KEYS[1], lifetime)
else
    redis.call('PERSIST', KEYS[1])
end
return 1
