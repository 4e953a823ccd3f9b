# A fleet on one host: two gateways, on 127.0.0.1:8080 and :8081, a worker, PostgreSQL and Redis.
#
#   docker build --tag dharma-gateway .
#   (umask 077; set -C; {
#     docker run --rm dharma-gateway secrets generate
#     echo "POSTGRES_PASSWORD=$(openssl rand -hex 24)"
#     echo "REDIS_PASSWORD=$(openssl rand -hex 24)"
#   } > .env)
#   docker compose run --rm gateway-1 init    # once; it prints the first tokens
#   docker compose up --detach
#
# For a managed Google key, add GEMINI_API_KEY to .env too. Back that file up: without its
# master key, stored credentials and evidence cannot be read. The passwords go into URLs, so keep
# them to letters and digits.

name: dharma

x-dharma: &dharma
  build: .
  environment:
    DHARMA_DATABASE_URL: postgresql://dharma:${POSTGRES_PASSWORD:?see the top of compose.yaml}@postgres/dharma
    DHARMA_REDIS_URL: redis://:${REDIS_PASSWORD:?see the top of compose.yaml}@redis
    DHARMA_MASTER_KEY: ${DHARMA_MASTER_KEY:?run dharma-gateway secrets generate}
    DHARMA_SIGNING_KEY: ${DHARMA_SIGNING_KEY:?run dharma-gateway secrets generate}
    DHARMA_TRUSTED_KEYS: ${DHARMA_TRUSTED_KEYS:-}
    DHARMA_PUBLIC_URL: ${DHARMA_PUBLIC_URL:-}
    GEMINI_API_KEY: ${GEMINI_API_KEY:-}
  depends_on:
    postgres: { condition: service_healthy }
    redis: { condition: service_healthy }
  restart: unless-stopped
  # Longer than DHARMA_SHUTDOWN_SECONDS (600), so that open streams end and are settled.
  stop_grace_period: 630s
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  ulimits:
    # An open call has a socket on each side.
    nofile: 65536

services:
  # A journal holds spend that is not yet in the database, so each gateway keeps its own volume.
  gateway-1:
    <<: *dharma
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["journal-1:/data"]

  gateway-2:
    <<: *dharma
    ports: ["127.0.0.1:8081:8080"]
    volumes: ["journal-2:/data"]

  worker:
    <<: *dharma
    command: [worker]
    volumes: ["worker:/data"]
    # The image's check asks an HTTP port, and a worker has none.
    healthcheck: { disable: true }

  postgres:
    image: postgres:17-alpine
    environment:
      POSTGRES_USER: dharma
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?see the top of compose.yaml}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, because the server that first sets the database up listens on a socket file only.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=dharma]
      interval: 5s
      start_period: 60s
    restart: unless-stopped

  # It holds only rate limits and cooldowns, so it saves nothing.
  redis:
    image: redis:7-alpine
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?see the top of compose.yaml}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?see the top of compose.yaml}
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 5s
    restart: unless-stopped

volumes:
  journal-1:
  journal-2:
  worker:
  postgres:
