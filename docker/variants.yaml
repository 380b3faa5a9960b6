# What the other files extend. VARIANT picks cuda, which is the default, or cpu.
# With no `image`, each service gets its own tag: parallel builds of one tag can fail.
services:
  cpu:
    pull_policy: build
    build:
      context: ..
      dockerfile: docker/Dockerfile
      args: { VARIANT: cpu }
    env_file: [{ path: .env, required: false }]
    environment: { PHASECAST_HOST: 0.0.0.0, PHASECAST_PORT: 8000, PHASECAST_DATA: /data }
    restart: unless-stopped
    init: true
    cap_drop: [ALL]
    security_opt: [no-new-privileges:true]
    volumes: [data:/data, ./tls:/tls:ro]
    logging:
      driver: json-file
      options: { max-size: 20m, max-file: "5" }
  cuda:
    extends: cpu
    build:
      args: { VARIANT: cuda }
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: all, capabilities: [gpu] }]
