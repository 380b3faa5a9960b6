# Any further host, with the first one's .env: docker compose -f compose.join.yaml up -d
# With --profile server it also serves displays.
name: phasecast-join

x-store: &store
  PHASECAST_DATABASE: postgresql://phasecast@${FIRST_BOX:?set it in docker/.env}/phasecast
  PHASECAST_FILES: s3://phasecast/store
  PGPASSWORD: &secret ${STORE_SECRET:?set it in docker/.env}
  AWS_ENDPOINT_URL: http://${FIRST_BOX}:8333
  AWS_ACCESS_KEY_ID: phasecast
  AWS_SECRET_ACCESS_KEY: *secret

services:
  worker:
    extends: { file: variants.yaml, service: "${VARIANT:-cuda}" }
    command: [worker]
    scale: ${WORKERS:-2}
    healthcheck: { disable: true }
    environment: *store

  server:
    extends: { file: variants.yaml, service: "${VARIANT:-cuda}" }
    profiles: [server]
    network_mode: host # so that it advertises the host's own name
    environment:
      <<: *store
      PHASECAST_PORT: ${PUBLISHED_PORT:-8000}
      PHASECAST_TOKEN: ${PHASECAST_TOKEN:?set it in docker/.env}

volumes:
  data:
