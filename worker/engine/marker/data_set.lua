-- Returns a name for the data of the server that holds KEYS[1], 1 if it can have no old keys, and 1 if it
-- has carried on from other data, as a promoted replica does.
-- The replication id changes at each restart, promotion and full synchronisation.
local info = redis.call('INFO')
local function has(pattern)
  return string.find(info, '\n' .. pattern) ~= nil
end
-- A sweep covers every node of a Cluster, so it is worth sparing one that started empty and is filling up.
local started_empty = has('cluster_enabled:1') and has('rdb_last_load_keys_loaded:0') and has('aof_enabled:0') and
  has('second_repl_offset:%-1')
local is_empty = started_empty or not has('db%d+:keys=')
return {string.match(info, 'master_replid:(%w+)'), is_empty and 1 or 0, has('second_repl_offset:%d') and 1 or 0}
