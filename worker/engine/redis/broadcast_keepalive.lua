-- Keeps the broadcast stream KEYS[1] in being. ARGV: a nonce, and the stream's lifetime in ms.
if redis.call('EXISTS', KEYS[1]) == 0 then
  redis.call('XADD', KEYS[1], '*', 'n', ARGV[1])
end
return redis.call('PEXPIRE', KEYS[1], ARGV[2])
