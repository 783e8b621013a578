-- Returns a tag's token, which becomes the caller's if the tag has none. See docs/scripts.md.
--   KEYS: cachewarden:tag:<tag>
--   ARGV: a new random token, the tag's TTL in ms
local token, ttl = ARGV[1], ARGV[2]
if #KEYS ~= 1 or #ARGV ~= 2 or token == '' or not string.find(ttl, '^[1-9]%d*$') then
    return redis.error_reply('ERR tag.lua takes one key, then a new token and the TTL in ms')
end
local current = redis.call('GET', KEYS[1])
if current then
    return current
end
redis.call('SET', KEYS[1], token, 'PX', ttl)
return token
