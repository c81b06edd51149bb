# What both Compose files share. Some versions cannot extend a service that has depends_on.
services:
  cave:
    pull_policy: build
    build:
      context: ..
    ports:
      - "${CAVE_PUBLISH:-127.0.0.1:8000}:8000"
    environment:
      CAVE_REDIS_URL: redis://redis:6379/0
      # These come from the shell or from .env, when they are set there.
      CAVE_MODEL:
      CAVE_WATCH_SECONDS:
      CAVE_PRECISION:
      CAVE_THREADS:
      CAVE_BATCH:
      CAVE_API_KEYS:
      CAVE_PUBLIC_EXAMPLES:
      CAVE_ALLOWED_HOSTS:
      CAVE_CORS_ORIGINS:
      CAVE_LOG_LEVEL:
      CAVE_MAX_BYTES:
      CAVE_MAX_JPEG_MEGAPIXELS:
      CAVE_MAX_MEGAPIXELS:
      CAVE_MAX_TILES:
      CAVE_MAX_PHOTOS:
      CAVE_UPLOAD_MEMORY:
      CAVE_UPLOAD_SECONDS:
      CAVE_ANSWER_MEMORY:
      CAVE_ANSWER_SECONDS:
      CAVE_CLASSIFY_WORKERS:
      CAVE_EXPLAIN_WORKERS:
      CAVE_QUEUE_LENGTH:
      CAVE_QUEUE_SECONDS:
      CAVE_SHUTDOWN_SECONDS:
      CAVE_RENDER_SECONDS:
      CAVE_CACHE_MEMORY:
    volumes:
      - ../model_store:/model_store:ro
    read_only: true
    tmpfs:
      - /tmp:size=64m
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 45s  # longer than CAVE_SHUTDOWN_SECONDS
    restart: unless-stopped

  redis:
    image: redis:7.2-alpine
    # Only a cache: nothing is saved, and the least recently used renders make room.
    command: [redis-server, --save, "", --maxmemory, 128mb, --maxmemory-policy, allkeys-lru]
    user: redis
    mem_limit: 256m
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s
      timeout: 3s
