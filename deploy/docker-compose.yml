# Replicas, workers and a Dask cluster on PostgreSQL and S3, behind nginx on 127.0.0.1:8000.
# Only the proxy is published: Dask's scheduler trusts whoever reaches it.
name: classifyd-cluster

x-s3-keys: &s3-keys
  AWS_ACCESS_KEY_ID: classifyd
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?set it to a random word, such as from openssl rand -hex 16}

x-settings: &settings
  <<: *s3-keys
  AWS_ENDPOINT_URL: http://s3:8333
  PGPASSWORD: ${POSTGRES_PASSWORD:?set it to a random word}
  CLASSIFYD_DATABASE_URL: postgresql://classifyd@postgres/classifyd
  CLASSIFYD_STORAGE_URL: s3://classifyd/blobs
  CLASSIFYD_DASK_SCHEDULER: tcp://dask-scheduler:8786

x-classifyd: &classifyd
  build:
    context: ..
    args:
      LOCK: requirements/dask.lock
  environment: *settings
  init: true
  restart: unless-stopped
  stop_grace_period: 30s # Longer than CLASSIFYD_SHUTDOWN_SECONDS.
  depends_on:
    postgres: { condition: service_healthy }
    s3: { condition: service_healthy }

services:
  proxy:
    image: nginx:1.28-alpine
    ports:
      - 127.0.0.1:8000:80
    volumes:
      - ./nginx.conf:/etc/nginx/conf.d/default.conf:ro
    restart: unless-stopped
    depends_on:
      server: { condition: service_healthy }

  server:
    <<: *classifyd
    environment:
      <<: *settings
      CLASSIFYD_API_KEYS: ${CLASSIFYD_API_KEYS:?set it to admin:KEY, with a random KEY}
      CLASSIFYD_JOB_SLOTS: "0"
      FORWARDED_ALLOW_IPS: "*" # Only the proxy leads here.
    deploy:
      replicas: 2

  worker:
    <<: *classifyd
    command: [worker]
    healthcheck: { disable: true }
    deploy:
      replicas: 2

  dask-scheduler:
    <<: *classifyd
    entrypoint: [dask, scheduler, --no-dashboard]
    healthcheck: { disable: true }

  dask-worker:
    <<: *classifyd
    entrypoint: [dask, worker, "tcp://dask-scheduler:8786", --no-dashboard]
    healthcheck: { disable: true }
    deploy:
      replicas: 2

  postgres:
    image: postgres:15
    environment:
      POSTGRES_USER: classifyd
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=classifyd]
      interval: 3s
      start_period: 60s
    restart: unless-stopped

  # SeaweedFS makes the bucket at the first write to it.
  s3:
    image: chrislusf/seaweedfs:4.18
    command:
      - server
      - -s3
      - -ip=127.0.0.1 # Its inner parts ask for no key, so only S3 faces the network.
      - -ip.bind=127.0.0.1
      - -s3.ip.bind=0.0.0.0
      - -s3.port.iceberg=0
      - -master.telemetry=false
    environment: *s3-keys
    volumes:
      - blobs:/data
    healthcheck:
      test: [CMD, env, http_proxy=, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]
      interval: 3s
      start_period: 60s
    restart: unless-stopped

volumes:
  database:
  blobs:
