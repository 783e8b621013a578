-- Reads a key, and gives a missing or outdated one's lease to a single caller. See docs/scripts.md.
--   KEYS: key [, its lease table [, more keys of that table]]
--   ARGV: token, lease ms [, "refresh" | with one key and a lease table: "stale", ms]
--   Returns {"hit", value}, {"null"}, {"stale", old value}, {"load" [, old value]} or {"wait"}.
--   For several keys, returns a list with such a reply, or an error, for each.
local token, lease_ms, mode, stale_ms = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local is_refresh, key_count = mode == 'refresh', #KEYS
if key_count < 1 or key_count > 1001 or token == '' or
    not (#ARGV == 2 or (#ARGV == 3 and is_refresh) or (#ARGV == 4 and mode == 'stale' and key_count == 2)) then
    return redis.error_reply('ERR get.lua takes one key, optionally its lease table and up to 999 more keys, then a ' ..
        'unique token, the lease in ms and optionally "refresh" or, with one key and a table, "stale" and a time in ms')
end
if #lease_ms > 13 or not string.find(lease_ms, '^[1-9]%d*$') or
    (stale_ms and (#stale_ms > 13 or not string.find(stale_ms, '^[1-9]%d*$'))) then
    return redis.error_reply('ERR the lease and the stale time must be a whole number of milliseconds above 0')
end
if KEYS[2] and KEYS[2] ~= 'cachewarden:leases' and not string.find(KEYS[2], '^cachewarden:leases:{%d+}$') then
    return redis.error_reply('ERR the lease table is cachewarden:leases, or in a Cluster cachewarden:leases:{<number>}')
end

-- MGET, unlike GET, reads a key of another type as missing.
local values = redis.call('MGET', KEYS[1], unpack(KEYS, 3))
local first_left_ms = (mode or not values[1]) and redis.call('PTTL', KEYS[1])
if values[1] and key_count <= 2 and
    (not mode or (stale_ms and (first_left_ms < 0 or first_left_ms > tonumber(stale_ms)))) then
    return {'hit', values[1]}
end

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local function lease_in_key()
    redis.call('HSET', KEYS[1], 'cachewarden', 1, 'lease', token, 'lease_until', now + lease_ms)
end

-- The reply for a key that holds a hash, or nil if the key is to be leased as a missing one.
local function answer_from_record()
    local record = redis.pcall('HMGET', KEYS[1], 'cachewarden', 'value', 'absent', 'fresh_until', 'lease',
        'lease_until')
    local format, old, absent, fresh_until, holder, lease_until = unpack(record)
    if format ~= '1' then
        return redis.error_reply(record.err or
            'WRONGTYPE the key holds a hash that is no cachewarden record of format 1')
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
        redis.call('DEL', KEYS[1])
        return nil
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
end

if not KEYS[2] then
    local value = values[1]
    local reply = not value and first_left_ms ~= -2 and answer_from_record()
    if reply then
        return reply
    end
    if value then
        -- A plain value has no room for a lease, so it moves into a record until the fill.
        redis.call('DEL', KEYS[1])
        redis.call('HSET', KEYS[1], 'value', value)
    end
    lease_in_key()
    if not value or first_left_ms >= 0 then
        redis.call('PEXPIRE', KEYS[1], value and first_left_ms or lease_ms)
    end
    return {'load', value or nil}
end

-- If only strings exist, the missing keys need no command of their own. The account may lack EXISTS.
local has_only_strings = false
if key_count > 2 then
    local strings = 0
    for i = 1, #values do
        strings = values[i] and strings + 1 or strings
    end
    has_only_strings = strings == #values or redis.pcall('EXISTS', KEYS[1], unpack(KEYS, 3)) == strings
end

local leases = redis.call('HMGET', KEYS[2], KEYS[1], unpack(KEYS, 3))
local replies, new_leases, new_size = {false}, {false, false}, 0 -- sized for one key
local lease_of_missing, load_of_missing
for i = 1, #values do
    local value, left_ms, reply = values[i], first_left_ms, nil
    if i > 1 then
        -- Each key takes its turn as KEYS[1], because some proxies refuse a script that names a key in another way.
        KEYS[1] = KEYS[i + 1]
        left_ms = not value and has_only_strings and -2 or (mode or not value) and redis.call('PTTL', KEYS[1])
    end
    if value and not mode then
        reply = {'hit', value}
    elseif not value and left_ms ~= -2 then
        -- A record that a one-key call has left takes the lease of either form, so the two wait for each other.
        reply = answer_from_record()
    end
    if not reply and leases[i] then
        local lease_until, holder = string.match(leases[i], '^1 (%d+) %S+ %S+ %S+ (.*)$')
        if holder and tonumber(lease_until) > now then
            reply = holder == token and {'load', value or nil} or value and not is_refresh and {'stale', value} or
                {'wait'}
        end
    end
    if not reply then
        -- The lease notes what the key holds, so that fill.lua can tell if a plain SET or DEL came between.
        new_size = new_size + 2
        new_leases[new_size - 1] = KEYS[1]
        if value then
            new_leases[new_size] = string.format('1 %.0f %s %.0f final ', now + lease_ms, redis.sha1hex(value),
                left_ms >= 0 and now + left_ms or 0) .. token
            reply = {'load', value}
        else
            lease_of_missing = lease_of_missing or string.format('1 %.0f - 0 final ', now + lease_ms) .. token
            load_of_missing = load_of_missing or {'load'}
            new_leases[new_size], reply = lease_of_missing, load_of_missing
        end
        -- Only an invalidation ends a watch, so the lease carries it.
        local watch = leases[i] and
            (string.match(leases[i], '^watch %d+ (%w+)$') or string.match(leases[i], '^1 %d+ %S+ %d+ watch=(%w+) '))
        if watch then
            new_leases[new_size] = string.gsub(new_leases[new_size], ' final ', ' watch=' .. watch .. ' ', 1)
        end
    end
    replies[i] = reply
end

if new_size > 0 then
    -- The table is prolonged only with a clean-up, or the leases of dead holders would pile up in it.
    local TABLE_LIFE_MS, MOST_TO_CLEAN = 600000, 10000
    local table_left_ms = redis.call('PTTL', KEYS[2])
    local is_ending = table_left_ms < tonumber(lease_ms)
    if is_ending and table_left_ms ~= -2 then
        local size = redis.pcall('HLEN', KEYS[2])
        local fields = type(size) == 'number' and size <= MOST_TO_CLEAN and redis.pcall('HGETALL', KEYS[2]) or {}
        if not fields[1] then -- too many, or the account lacks those commands
            redis.call('DEL', KEYS[2])
        end
        for i = 1, #fields, 2 do
            if tonumber(string.match(fields[i + 1], '^%S+ (%d+) ') or 0) < now - TABLE_LIFE_MS then
                redis.call('HDEL', KEYS[2], fields[i])
            end
        end
    end
    redis.call('HSET', KEYS[2], unpack(new_leases))
    if is_ending then
        redis.call('PEXPIRE', KEYS[2], lease_ms + TABLE_LIFE_MS)
    end
end
return key_count > 2 and replies or replies[1]
