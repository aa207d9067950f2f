# Needs POSTGRES_PASSWORD in .env, which every `docker compose` command reads. See docs/deployment.md.
services:
  app:
    build: .
    init: true
    restart: unless-stopped
    stop_grace_period: 20s
    env_file:
      - path: .env
        required: false
    depends_on:
      database:
        condition: service_healthy
    environment:
      NEARKIN_DATABASE_URL: postgresql://nearkin@database/nearkin
      NEARKIN_DATA_DIR: /data
      NEARKIN_PUBLIC_URL: ${NEARKIN_PUBLIC_URL:-}
      # The port is open only to this machine, whose proxy arrives from the gateway of the network below.
      NEARKIN_TRUSTED_PROXIES: ${NEARKIN_TRUSTED_PROXIES:-${DOCKER_SUBNET_PREFIX:-172.29.84}.1}
      # Apart from the URL, so that it may hold any character.
      PGPASSWORD: ${POSTGRES_PASSWORD:?Choose a password for the database}
    ports:
      - 127.0.0.1:8000:8000
    volumes:
      - files:/data

  database:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: nearkin
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Choose a password for the database}
    healthcheck:
      test: ["CMD", "pg_isready", "--host", "127.0.0.1", "--username", "nearkin"]
      interval: 3s
      retries: 20
    volumes:
      - database:/var/lib/postgresql/data

  # With `--profile cluster`, and NEARKIN_DASK_SCHEDULER=tcp://scheduler:8786 in .env. They publish no port.
  scheduler: &dask
    profiles: [cluster]
    build: .
    init: true
    restart: unless-stopped
    healthcheck:
      disable: true
    command: dask scheduler --no-dashboard

  worker:
    <<: *dask
    command: dask worker tcp://scheduler:8786 --nthreads 1 --no-dashboard
    deploy:
      replicas: 2

# A fixed subnet, so that the gateway's address is known. Set DOCKER_SUBNET_PREFIX if this one is in use.
networks:
  default:
    ipam:
      config:
        - subnet: ${DOCKER_SUBNET_PREFIX:-172.29.84}.0/24
          gateway: ${DOCKER_SUBNET_PREFIX:-172.29.84}.1

volumes:
  files:
  database:
