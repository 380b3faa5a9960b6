# The first host of several: docker compose -f compose.cluster.yaml up -d
name: phasecast-cluster

x-member: &member
  extends: { file: variants.yaml, service: "${VARIANT:-cuda}" }
  depends_on:
    postgres: { condition: service_healthy }
    files: { condition: service_healthy }

x-store: &store
  PHASECAST_DATABASE: postgresql://phasecast@postgres/phasecast
  PHASECAST_FILES: s3://phasecast/store
  PGPASSWORD: &secret ${STORE_SECRET:?set it in docker/.env}
  AWS_ENDPOINT_URL: http://files:8333
  AWS_ACCESS_KEY_ID: phasecast
  AWS_SECRET_ACCESS_KEY: *secret

services:
  server:
    <<: *member
    ports: ["${PUBLISHED_PORT:-8000}:8000"]
    environment:
      <<: *store
      PHASECAST_TOKEN: ${PHASECAST_TOKEN:?set it in docker/.env}
      PHASECAST_ADVERTISE: ${PHASECAST_ADVERTISE:-http${PHASECAST_TLS_CERT:+s}://${FIRST_BOX:?set it in docker/.env}:${PUBLISHED_PORT:-8000}}

  worker:
    <<: *member
    command: [worker]
    scale: ${WORKERS:-2}
    healthcheck: { disable: true }
    environment: *store

  postgres:
    image: docker.io/library/postgres:18
    restart: unless-stopped
    ports: ["5432:5432"]
    # With only Postgres 15's files here, it refuses to start: see compose.upgrade-postgres.yaml.
    volumes: [postgres:/var/lib/postgresql]
    environment:
      POSTGRES_USER: phasecast
      POSTGRES_PASSWORD: *secret
    command: [postgres, -c, max_connections=400]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, phasecast]
      interval: 5s
      start_period: 1m

  files:
    image: docker.io/chrislusf/seaweedfs:4.18
    restart: unless-stopped
    ports: ["8333:8333"]
    volumes: [files:/data]
    environment:
      AWS_ACCESS_KEY_ID: phasecast
      AWS_SECRET_ACCESS_KEY: *secret
    # Only S3 asks for the key, so the rest stays on the container's loopback.
    command: server -dir=/data -ip=127.0.0.1 -ip.bind=127.0.0.1 -volume.max=0 -master.volumeSizeLimitMB=1024 -master.telemetry=false -s3 -s3.ip.bind=0.0.0.0
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]
      interval: 5s
      start_period: 1m

volumes:
  data:
  postgres:
  files:
