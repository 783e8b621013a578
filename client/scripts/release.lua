-- Gives up a lease after a failed load, so that the next reader need not wait for it. See docs/scripts.md.
--   KEYS: key [, its lease table]
--   ARGV: token
--   Returns 1, or 0 if the token holds no lease. An old value stays, and a provisional one goes.
local token = ARGV[1]
if #KEYS < 1 or #KEYS > 2 or #ARGV ~= 1 then
    return redis.error_reply('ERR release.lua takes one key and optionally its lease table, then the token')
end
local kind = redis.call('TYPE', KEYS[1]).ok

if KEYS[2] then
    local lease = redis.call('HMGET', KEYS[2], KEYS[1])[1]
    local lease_until, digest, state, holder = string.match(lease or '', '^1 (%d+) (%S+) %d+ (%S+) (.*)$')
    if holder == token then
        local watch = string.match(state, '^watch=(%w+)$')
        if watch then
            redis.call('HSET', KEYS[2], KEYS[1], 'watch ' .. lease_until .. ' ' .. watch)
        else
            redis.call('HDEL', KEYS[2], KEYS[1])
        end
        if state == 'provisional' and kind == 'string' and redis.sha1hex(redis.call('GET', KEYS[1])) == digest then
            redis.call('DEL', KEYS[1])
        end
        return 1
    end
end

if kind ~= 'hash' then
    return 0
end
local record = redis.call('HMGET', KEYS[1], 'cachewarden', 'lease', 'value', 'absent', 'fresh_until')
local format, holder, value, absent, fresh_until = unpack(record)
if format ~= '1' or holder ~= token then
    return 0
end

redis.call('HDEL', KEYS[1], 'lease', 'lease_until')
if value and not fresh_until then
    redis.call('SET', KEYS[1], value, 'KEEPTTL')
elseif not value and not absent then
    redis.call('DEL', KEYS[1])
end
return 1
