-- Answers one Ask (lease.py) for each key with a Grant. The rule is that of Meter (limiter.py).
-- Only Redis's clock is read, so hosts need not agree on the time.

local batch = cjson.decode(ARGV[1])
local time = redis.call('TIME')
local now_ms = time[1] * 1000 + math.floor(time[2] / 1000)

-- A process leases at most this part of what is left, so nothing of a small or nearly spent limit.
local SHARE = 1 / 32

local function refill(bucket, elapsed_ms)
  if bucket.limit then
    bucket.spent = math.max(0, bucket.spent - elapsed_ms * bucket.limit / 60000)
  end
end

local function set_limit(bucket, limit)
  if bucket.limit and (not limit or limit < bucket.limit) then
    bucket.spent = math.min(bucket.spent, limit or 0)
  end
  bucket.limit = limit
end

local function wait_seconds(bucket, amount)
  if not bucket.limit then return 0 end
  return (bucket.spent + math.min(amount, bucket.limit) - bucket.limit) * 60 / bucket.limit
end

local function spend(bucket, amount)
  if bucket.limit then bucket.spent = math.max(0, bucket.spent + amount) end
end

local function spare(bucket, amount_each)
  if not bucket.limit then return math.huge end
  return math.max(0, math.floor((bucket.limit - bucket.spent) * SHARE / amount_each))
end

local function load(key, ask)
  local stored = redis.call('GET', key)
  local state = stored and cjson.decode(stored) or {
    at_ms = now_ms,
    requests = {limit = ask.requests_per_minute, spent = 0},
    tokens = {limit = ask.tokens_per_minute, spent = 0},
    concurrency = ask.concurrency,
    holders = {},
  }
  local elapsed_ms = math.max(0, now_ms - state.at_ms)
  state.at_ms = now_ms
  refill(state.requests, elapsed_ms)
  refill(state.tokens, elapsed_ms)
  spend(state.requests, -ask.unused_requests)
  spend(state.tokens, -ask.unused_tokens)
  -- A process with no new call may not have heard that the limits changed.
  if #ask.calls > 0 then
    set_limit(state.requests, ask.requests_per_minute)
    set_limit(state.tokens, ask.tokens_per_minute)
    state.concurrency = ask.concurrency
  end
  return state
end

local function save(key, state)
  local full_in_seconds = math.max(
    wait_seconds(state.requests, math.huge), wait_seconds(state.tokens, math.huge))
  local keep_seconds = math.ceil(math.max(full_in_seconds, batch.slot_seconds))
  redis.call('SET', key, cjson.encode(state), 'EX', math.min(keep_seconds, 2 ^ 31))
end

local function slots_of_others(state)
  local slots = 0
  for process_id, holder in pairs(state.holders) do
    if process_id == batch.process_id or holder.until_ms <= now_ms then
      state.holders[process_id] = nil
    else
      slots = slots + holder.slots
    end
  end
  return slots
end

local function refusal(state, slots, tokens)
  if slots.limit and slots.spent >= slots.limit then
    return {'concurrency', slots.limit, batch.slot_retry_seconds}
  end
  local request_wait = wait_seconds(state.requests, 1)
  local token_wait = wait_seconds(state.tokens, tokens)
  if token_wait > math.max(request_wait, 0) then
    return {'tokens_per_minute', state.tokens.limit, token_wait}
  elseif request_wait > 0 then
    return {'requests_per_minute', state.requests.limit, request_wait}
  end
end

local function answer(key, ask)
  local state = load(key, ask)
  local others = slots_of_others(state)
  local slots = {limit = state.concurrency, spent = others + ask.running}
  local grant = {refusals = {}}
  for place, tokens in ipairs(ask.calls) do
    local refused = refusal(state, slots, tokens)
    if refused then
      grant.refusals[tostring(place - 1)] = refused
    else
      spend(state.requests, 1)
      spend(state.tokens, tokens)
      spend(slots, 1)
    end
  end

  grant.spare_calls = math.min(
    ask.wanted_calls, spare(state.requests, 1), spare(state.tokens, ask.tokens_each))
  grant.spare_slots = math.min(ask.wanted_calls, spare(slots, 1))
  spend(state.requests, grant.spare_calls)
  spend(state.tokens, grant.spare_calls * ask.tokens_each)
  spend(slots, grant.spare_slots)
  if slots.limit and slots.spent > others then
    state.holders[batch.process_id] = {
      slots = slots.spent - others, until_ms = now_ms + batch.slot_seconds * 1000}
  end
  save(key, state)
  return grant
end

local grants = {}
for place, key in ipairs(KEYS) do
  grants[place] = answer(key, batch.asks[place])
end
return cjson.encode(grants)
