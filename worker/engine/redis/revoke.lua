-- Revokes the leases in the table KEYS[1] whose keys match the pattern ARGV[1]. If the table is too large for one
-- step, or the account may not use HSCAN or HDEL, it revokes them all.
local page = redis.pcall('HSCAN', KEYS[1], 0, 'MATCH', ARGV[1], 'COUNT', 10000)
if page[1] ~= '0' then
    return redis.call('UNLINK', KEYS[1])
end
for i = 1, #page[2], 2 do
    if redis.pcall('HDEL', KEYS[1], page[2][i]) ~= 1 then
        return redis.call('UNLINK', KEYS[1])
    end
end
return 0
