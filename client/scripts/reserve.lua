-- Takes units from a stock counter and appends the matching write to a stream, both or neither.
--
-- KEYS[1]  the counter
-- KEYS[2]  the stream; in a Cluster, all the keys need the same {hash tag}
-- KEYS[3]  optional: a key that names this reservation, which makes a repeated call harmless for a day
-- ARGV[1]  how many units
-- ARGV[2]  the write message, as JSON: one write or a group
--
-- Returns the units left, -1 if there are too few, or -2 if the counter doesn't exist.

local TOO_FEW, NO_COUNTER = -1, -2
local RESERVATION_SECONDS = 86400

-- Lua's numbers are exact to 15 digits.
local function integer(text)
    return #text <= 15 and (text == '0' or string.match(text, '^%-?[1-9]%d*$')) and tonumber(text)
end

if #KEYS < 2 or #KEYS > 3 or #ARGV ~= 2 or KEYS[1] == KEYS[2] then
    return redis.error_reply('ERR reserve takes the keys counter, stream [, reservation] and the arguments units, write')
end
local units = integer(ARGV[1])
if not units or units < 1 then
    return redis.error_reply('ERR the units must be a whole number above 0')
end
local is_json, write = pcall(cjson.decode, ARGV[2])
if not is_json or type(write) ~= 'table' or not (write.op or write.writes) then
    return redis.error_reply('ERR the write must be a JSON object with "op" or "writes"')
end

local earlier = KEYS[3] and redis.call('GET', KEYS[3])
if earlier then
    return integer(earlier) or redis.error_reply('ERR the reservation key holds something else')
end
local counter = redis.call('GET', KEYS[1])
if not counter then
    return NO_COUNTER
end
local stock = integer(counter)
if not stock then
    return redis.error_reply('ERR the counter must be a whole number of up to 15 digits')
end
if stock < units then
    return TOO_FEW
end

-- A script is not rolled back, so the one step that can still fail comes first.
redis.call('XADD', KEYS[2], '*', 'write', ARGV[2])
local left = redis.call('DECRBY', KEYS[1], ARGV[1])
if KEYS[3] then
    redis.call('SET', KEYS[3], string.format('%d', left), 'EX', RESERVATION_SECONDS)
end
return left
