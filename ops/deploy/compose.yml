# Sluice on one machine. The admin's key: docker compose exec sluice cat /data/admin.token
name: sluice

services:
  sluice:
    build:
      context: ../..
      dockerfile: ops/deploy/Dockerfile
    init: true
    ports:
      - 127.0.0.1:8470:8470
    volumes:
      - data:/data
    restart: unless-stopped
    stop_grace_period: 150s

volumes:
  data:
