-- Adds a process's new rests, and returns every rest if any has changed since its last look.

local rests_key, version_key = KEYS[1], KEYS[2]
local ours = cjson.decode(ARGV[1])
local version = redis.call('GET', version_key) or ''
if version == ours.version and not next(ours.seconds) then
  return cjson.encode({version = version, seconds = {}})
end

local time = redis.call('TIME')
local now_ms = time[1] * 1000 + math.floor(time[2] / 1000)
if next(ours.seconds) then
  for key, seconds in pairs(ours.seconds) do
    redis.call('ZADD', rests_key, 'GT', now_ms + math.ceil(seconds * 1000), key)
  end
  redis.call('ZREMRANGEBYSCORE', rests_key, '-inf', now_ms)
  redis.call('ZREMRANGEBYRANK', rests_key, 0, -ours.max_rests - 1)
  -- A counter would repeat itself after Redis restarts empty.
  version = time[1] .. '.' .. time[2]
  redis.call('SET', version_key, version)
end

local seconds = {}
local rests = redis.call('ZRANGEBYSCORE', rests_key, now_ms, '+inf', 'WITHSCORES')
for place = 1, #rests, 2 do
  seconds[rests[place]] = (rests[place + 1] - now_ms) / 1000
end
return cjson.encode({version = version, seconds = seconds})
