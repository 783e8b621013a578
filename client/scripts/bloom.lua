-- Asks a Bloom filter whether rows may exist, or tells it of rows about to be written. See docs/bloom.md.
--   KEYS: cachewarden:bloom:<name>
--   ARGV: "check" or "add", then 1 to 1,000 values of the filter's column
--   "check" returns an array with 1 (maybe) or 0 (absent) for each value.
--   "add" returns 1, or 0 if there is no filter to add to, which is no fault.
local action = ARGV[1]
if #KEYS ~= 1 or #ARGV < 2 or #ARGV > 1001 or (action ~= 'check' and action ~= 'add') then
    return redis.error_reply('ERR bloom.lua takes one key, then "check" or "add" and 1 to 1000 values')
end

local BLOCK_BYTES = 504
local format, kind, live, building, trusted_until, server, new_above, new_through = unpack(redis.call(
    'HMGET', KEYS[1], 'format', 'kind', 'live', 'building', 'trusted_until', 'server', 'new_above', 'new_through'))

-- The one spelling of all those that MySQL takes as equal, or nil if only MySQL can tell.
local function normalise(value)
    if kind == 'integer' then
        return (value == '0' or (#value <= 20 and string.find(value, '^%-?[1-9]%d*$'))) and value or nil
    end
    if kind == 'folded' then
        if string.find(value, '[^ -~]') then
            return nil
        end
        value = string.lower(value)
    end
    local last = #value
    while last > 0 and (string.byte(value, last) == 32 or string.byte(value, last) == 0) do
        last = last - 1 -- padding: spaces and zero bytes
    end
    return string.sub(value, 1, last)
end

local function read_layer(text)
    local letter, blocks, hashes = string.match(text, '^(%a) (%d+) (%d+)$')
    return {letter = letter, blocks = tonumber(blocks), hashes = tonumber(hashes)}
end

-- All of a value's bits lie in one block, which is a field of the hash.
local function field_of(layer, digest)
    return layer.letter .. tonumber(string.sub(digest, 1, 8), 16) % layer.blocks
end

local function bit_of(digest, index)
    local position = tonumber(string.sub(digest, 6 + 3 * index, 8 + 3 * index), 16) % (BLOCK_BYTES * 8)
    return bit.rshift(position, 3) + 1, bit.lshift(1, position % 8)
end

-- Lua copies and hashes each new string, so the block is put together only once.
local function insert(layer, digest)
    local field = field_of(layer, digest)
    local block = redis.call('HGET', KEYS[1], field) or string.rep('\0', BLOCK_BYTES)
    local changed, places = {}, {}
    for index = 1, layer.hashes do
        local at, mask = bit_of(digest, index)
        local byte = changed[at] or string.byte(block, at)
        if bit.band(byte, mask) == 0 then
            places[#places + 1] = not changed[at] and at or nil
            changed[at] = byte + mask
        end
    end
    if #places == 0 then
        return
    end
    table.sort(places)
    local pieces, from = {}, 1
    for i, at in ipairs(places) do
        pieces[2 * i - 1], pieces[2 * i] = string.sub(block, from, at - 1), string.char(changed[at])
        from = at + 1
    end
    pieces[#pieces + 1] = string.sub(block, from)
    redis.call('HSET', KEYS[1], field, table.concat(pieces))
end

local function add()
    if format ~= '1' or not (live or building) then
        return 0
    end
    local layers = {}
    layers[#layers + 1] = live and read_layer(live) or nil
    layers[#layers + 1] = building and read_layer(building) or nil
    for i = 2, #ARGV do
        local value = normalise(ARGV[i])
        if value then
            local digest = redis.sha1hex(value)
            for _, layer in ipairs(layers) do
                insert(layer, digest)
            end
        elseif kind == 'integer' then
            return redis.error_reply('ERR this filter holds integers: write them in plain decimal, such as 42')
        end
    end
    return 1
end

local function contains(layer, value)
    local digest = redis.sha1hex(value)
    local block = redis.call('HGET', KEYS[1], field_of(layer, digest))
    for index = 1, layer.hashes do
        local at, mask = bit_of(digest, index)
        if not block or bit.band(string.byte(block, at), mask) == 0 then
            return false
        end
    end
    return true
end

-- As text, because Lua's numbers round above 2^53.
local function is_above(value, limit)
    return string.byte(value) ~= 45 and (#value > #limit or (#value == #limit and value > limit))
end

local function is_new(value)
    return new_above and is_above(value, new_above) and not (new_through and is_above(value, new_through))
end

-- A restart or failover changes the replication id, and so shows a copy that may have gone back in time.
local function is_trusted()
    local time = redis.call('TIME')
    if time[1] * 1000 + time[2] / 1000 >= (tonumber(trusted_until) or 0) then
        return false
    end
    local info = redis.call('INFO', 'replication')
    return string.find(info, 'role:master', 1, true) and string.find(info, 'master_replid:' .. server, 1, true)
end

local function check()
    local layer = format == '1' and live and read_layer(live)
    local answers, has_asked_trust = {}, false
    for i = 2, #ARGV do
        local value = layer and normalise(ARGV[i])
        local is_absent = value and not is_new(value) and not contains(layer, value)
        if is_absent and not has_asked_trust then
            has_asked_trust = true
            layer = is_trusted() and layer
        end
        answers[i - 1] = is_absent and layer and 0 or 1
    end
    return answers
end

return action == 'add' and add() or check()
