# Needs SIMFUSE_ADMIN_KEY, POSTGRES_PASSWORD and REDIS_PASSWORD: see docs/deployment.md.
name: simfuse

x-simfuse: &simfuse
  build: .
  init: true
  environment:
    SIMFUSE_ADMIN_KEY: ${SIMFUSE_ADMIN_KEY:?set it in .env}
    SIMFUSE_DATABASE_URL: postgresql://simfuse:${POSTGRES_PASSWORD:?set it in .env}@postgres:5432/simfuse
    SIMFUSE_BROKER_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0
    SIMFUSE_STORAGE_URL: /storage
  volumes:
    - storage:/storage
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-long-running: &long-running
  <<: *simfuse
  restart: unless-stopped
  stop_grace_period: 60s
  depends_on:
    migrate: { condition: service_completed_successfully }
    redis: { condition: service_healthy }

services:
  postgres:
    image: postgres:17
    command: [postgres, -c, max_connections=300, -c, shared_buffers=512MB, -c, max_wal_size=4GB]
    environment:
      POSTGRES_USER: simfuse
      POSTGRES_DB: simfuse
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    shm_size: 1gb
    volumes:
      - postgres:/var/lib/postgresql/data
    restart: unless-stopped
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --port, "5432", --username, simfuse]
      interval: 2s
      retries: 30

  # It holds only the ids of steps, which are sent again if lost: it needs no volume.
  redis:
    image: redis:7.2
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?set it in .env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    restart: unless-stopped
    healthcheck:
      test: [CMD, redis-cli, -e, -h, 127.0.0.1, -p, "6379", ping]
      interval: 2s
      retries: 30

  migrate:
    <<: *simfuse
    command: [simfuse, migrate]
    depends_on:
      postgres: { condition: service_healthy }

  api:
    <<: *long-running
    command: [simfuse, serve, --host, 0.0.0.0, --port, "8000"]
    ports:
      - ${SIMFUSE_PUBLISH:-127.0.0.1:8000}:8000
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request; urllib.request.urlopen("http://127.0.0.1:8000/readyz")
      interval: 10s
      start_period: 5m

  # More of them: docker compose up --detach --scale worker=3
  worker:
    <<: *long-running
    command: [simfuse, worker]
    healthcheck:
      test: [CMD-SHELL, find /data/worker.ready -mmin -1 | grep -q .]
      interval: 10s
      start_period: 5m

volumes:
  postgres:
  storage:
