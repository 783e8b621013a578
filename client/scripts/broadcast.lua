-- Tells local caches of keys that an application has itself deleted or replaced. See docs/scripts.md.
--   KEYS: cachewarden:broadcast
--   ARGV: a new random token, then up to 1,000 keys
--   Returns 1 if an entry was added, or 0 if the stream is missing, which makes local caches clear themselves.
if #KEYS ~= 1 or #ARGV < 2 or #ARGV > 1001 then
    return redis.error_reply('ERR broadcast.lua takes one stream, then a new token and 1 to 1000 keys')
end
if redis.call('EXISTS', KEYS[1]) == 0 then
    return 0
end

local fields = {'n', ARGV[1]}
for i = 2, #ARGV do
    fields[#fields + 1] = i - 2
    fields[#fields + 1] = ARGV[i]
end
-- The worker's own cap normally comes first; this one bounds the stream while the worker is away or idle.
if type(redis.pcall('XADD', KEYS[1], 'MAXLEN', '~', 10000, '*', unpack(fields))) == 'string' then
    return 1
end
redis.call('UNLINK', KEYS[1])
return 0
