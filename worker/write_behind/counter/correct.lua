-- Moves counters by the amounts that were worked out from an earlier reading. A reservation made since then
-- changed its counter and the stream alike, so the amounts still hold. Another correction would not have.
--
-- KEYS     the key that names the stream's last correction, then the counters
-- ARGV[1]  what that key held at the reading
-- ARGV[2]  the name of this correction
-- ARGV[3]  1 to create the counters, which must be missing; 0 to change them, and they must exist
-- ARGV[4]  and on: the amounts
--
-- Returns 1, or 0 if the reading is out of date and nothing was changed.

if (redis.call('GET', KEYS[1]) or '') ~= ARGV[1] then
    return 0
end
for i = 2, #KEYS do
    if redis.call('EXISTS', KEYS[i]) == tonumber(ARGV[3]) then
        return 0
    end
end
redis.call('SET', KEYS[1], ARGV[2], 'EX', 86400)
for i = 2, #KEYS do
    redis.call('INCRBY', KEYS[i], ARGV[i + 2])
end
return 1
