# Copies a cluster's database from Postgres 15 to 18, within its volume. See docs/operations/deployment.md.
name: phasecast-cluster

services:
  # It has the name of the cluster's own service, so that two servers never open the volume.
  postgres:
    image: docker.io/library/postgres:15
    volumes: [postgres:/var/lib/postgresql/data]
    networks: [upgrade] # No server or worker can write during the copy.
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, phasecast]
      interval: 2s
      start_period: 1m

  upgrade:
    image: docker.io/library/postgres:18
    user: postgres
    depends_on:
      postgres: { condition: service_healthy }
    volumes: [postgres:/var/lib/postgresql, ./upgrade-postgres.sh:/upgrade-postgres.sh:ro]
    networks: [upgrade]
    environment:
      PGPASSWORD: ${STORE_SECRET:?set it in docker/.env}
    entrypoint: [bash, /upgrade-postgres.sh, "postgresql://phasecast@postgres/phasecast"]

networks:
  upgrade:

volumes:
  postgres:
