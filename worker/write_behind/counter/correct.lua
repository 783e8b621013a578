-- Moves a counter by an amount that was worked out from an earlier reading. A reservation made since then
-- changed the counter and the stream alike, so the amount still holds. Another correction would not have.
--
-- KEYS[1]  the key that names the stream's last correction
-- KEYS[2]  the counter
-- ARGV[1]  what KEYS[1] held before the reading, or the name of the caller's last correction since
-- ARGV[2]  the name of this correction
-- ARGV[3]  1 to create the counter, which must be missing; 0 to change it, and it must exist
-- ARGV[4]  the amount
--
-- Returns 1, or 0 if the reading is out of date and nothing was changed.

if (redis.call('GET', KEYS[1]) or '') ~= ARGV[1] or redis.call('EXISTS', KEYS[2]) == tonumber(ARGV[3]) then
    return 0
end
redis.call('SET', KEYS[1], ARGV[2], 'EX', 86400)
redis.call('INCRBY', KEYS[2], ARGV[4])
return 1
