-- The three steps of archiving one key.
--   KEYS: key
--   ARGV: "judge" or "read", "IDLETIME" or "FREQ", the least idle seconds
--         or "remove", the same two, the content's SHA-1, the expiry
-- Only "read" and "remove" count as a use of the key.
local step, measure, least_idle = ARGV[1], ARGV[2], tonumber(ARGV[3])
local kind = redis.call('TYPE', KEYS[1]).ok
if kind == 'none' then
    return 'gone'
end
if kind == 'stream' then
    return false
end

local function content()
    if kind == 'string' then
        return redis.call('GET', KEYS[1])
    end
    return redis.call('DUMP', KEYS[1])
end

-- Since 1970, or 0 for none.
local function expiry()
    local left_ms = redis.call('PTTL', KEYS[1])
    local time = redis.call('TIME')
    return left_ms < 0 and 0 or time[1] * 1000 + math.floor(time[2] / 1000) + left_ms
end

-- Any use leaves a counter of at least 1. "read" uses a hash twice, and any other key once.
local function is_idle()
    if measure == 'FREQ' then
        return redis.call('OBJECT', 'FREQ', KEYS[1]) <= (step ~= 'remove' and 0 or kind == 'hash' and 2 or 1)
    end
    return redis.call('OBJECT', 'IDLETIME', KEYS[1]) >= least_idle
end

if step == 'remove' then
    -- PTTL and TIME read the clock apart, so one expiry can come out a little differently.
    local is_unchanged = is_idle() and redis.sha1hex(content()) == ARGV[4] and math.abs(expiry() - ARGV[5]) < 500
    return is_unchanged and redis.call('UNLINK', KEYS[1])
end

if redis.call('OBJECT', 'REFCOUNT', KEYS[1]) > 1 then
    return 'shared' -- all keys that hold one small integer can share it, and with it one idle time
end
if not is_idle() then
    return false
end
if step == 'judge' then
    return redis.call('MEMORY', 'USAGE', KEYS[1])
end
if kind == 'hash' and redis.call('HEXISTS', KEYS[1], 'cachewarden') == 1 then
    return false -- a record of the lease scripts
end
return {kind, content(), expiry()}
