-- Reads a key, and gives a missing or outdated one's lease to a single caller. See docs/scripts.md.
--   KEYS: key [, its lease table]
--   ARGV: token, lease ms [, "refresh" | with a lease table: "stale", ms]
--   Returns {"hit", value}, {"null"}, {"stale", old value}, {"load" [, old value]} or {"wait"}.
local token, lease_ms, mode, stale_ms = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local is_refresh = mode == 'refresh'
if #KEYS < 1 or #KEYS > 2 or token == '' or
    not (#ARGV == 2 or (#ARGV == 3 and is_refresh) or (#ARGV == 4 and mode == 'stale' and KEYS[2])) then
    return redis.error_reply('ERR get.lua takes one key and optionally its lease table, then a unique token, the ' ..
        'lease in ms and optionally "refresh" or, with a lease table, "stale" and a time in ms')
end
if #lease_ms > 13 or not string.find(lease_ms, '^[1-9]%d*$') or
    (stale_ms and (#stale_ms > 13 or not string.find(stale_ms, '^[1-9]%d*$'))) then
    return redis.error_reply('ERR the lease and the stale time must be a whole number of milliseconds above 0')
end
if KEYS[2] and KEYS[2] ~= 'cachewarden:leases' and not string.find(KEYS[2], '^cachewarden:leases:{%d+}$') then
    return redis.error_reply('ERR the lease table is cachewarden:leases, or in a Cluster cachewarden:leases:{<number>}')
end

-- MGET, unlike GET, reads a key of another type as missing.
local value = redis.call('MGET', KEYS[1])[1]
if value and not mode then
    return {'hit', value}
end
local left_ms = redis.call('PTTL', KEYS[1])
if value and stale_ms and (left_ms < 0 or left_ms > tonumber(stale_ms)) then
    return {'hit', value}
end

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

-- The lease notes what the key holds, so that fill.lua can tell if a plain SET or DEL came between.
local function lease_in_table()
    local TABLE_LIFE_MS = 600000
    local lease = redis.call('HMGET', KEYS[2], KEYS[1])[1]
    local lease_until, holder = string.match(lease or '', '^1 (%d+) %S+ %S+ %S+ (.*)$')
    if holder and tonumber(lease_until) > now then
        if holder == token then
            return {'load', value or nil}
        end
        return value and not is_refresh and {'stale', value} or {'wait'}
    end
    -- The table is never prolonged, or the leases of dead holders would pile up in it.
    local is_ending = redis.call('PTTL', KEYS[2]) < tonumber(lease_ms)
    if is_ending and redis.call('TYPE', KEYS[2]).ok ~= 'none' then
        redis.call('DEL', KEYS[2])
    end
    redis.call('HSET', KEYS[2], KEYS[1], string.format('1 %.0f %s %.0f final ', now + lease_ms,
        value and redis.sha1hex(value) or '-', value and left_ms >= 0 and now + left_ms or 0) .. token)
    if is_ending then
        redis.call('PEXPIRE', KEYS[2], lease_ms + TABLE_LIFE_MS)
    end
    return {'load', value or nil}
end

local function lease_in_key()
    redis.call('HSET', KEYS[1], 'cachewarden', 1, 'lease', token, 'lease_until', now + lease_ms)
end

local function lease_empty_key()
    lease_in_key()
    redis.call('PEXPIRE', KEYS[1], lease_ms)
    return {'load'}
end

if KEYS[2] and (value or left_ms == -2) then
    return lease_in_table()
end
if left_ms == -2 then
    return lease_empty_key()
end

if value then
    -- A plain value has no room for a lease, so it moves into a record until the fill.
    redis.call('DEL', KEYS[1])
    redis.call('HSET', KEYS[1], 'value', value)
    lease_in_key()
    if left_ms >= 0 then
        redis.call('PEXPIRE', KEYS[1], left_ms)
    end
    return {'load', value}
end

-- A record that a one-key call has left takes the lease of either form, so that the two wait for each other.
local record = redis.call('HMGET', KEYS[1], 'cachewarden', 'value', 'absent', 'fresh_until', 'lease', 'lease_until')
local format, old, absent, fresh_until, holder, lease_until = unpack(record)
if format ~= '1' then
    return redis.error_reply('WRONGTYPE the key holds a hash that is no cachewarden record of format 1')
end

local is_leased = holder and tonumber(lease_until) > now
if is_leased and holder == token then
    return {'load', old or nil}
end
if not old and not absent then
    if is_leased then
        return {'wait'}
    end
    -- The key can outlive its lease: other code may have renewed its TTL.
    if not KEYS[2] then
        return lease_empty_key()
    end
    redis.call('DEL', KEYS[1])
    return lease_in_table()
end
local is_outdated = fresh_until and tonumber(fresh_until) <= now
if not is_leased and (is_refresh or is_outdated) then
    lease_in_key()
    return {'load', old or nil}
end
if is_refresh then
    return {'wait'}
end
if absent then
    return {'null'}
end
return {is_outdated and 'stale' or 'hit', old}
