# One host: docker compose up -d
name: phasecast

services:
  server:
    extends: { file: variants.yaml, service: "${VARIANT:-cuda}" }
    ports: ["${PUBLISHED_PORT:-8000}:8000"]

volumes:
  data:
