# An authenticated Prefect server on PostgreSQL, and a worker that refreshes one study.
#
#   cp deploy/example.env deploy/.env     # then fill it in
#   docker compose -f deploy/compose.yaml up --build
#   docker compose -f deploy/compose.yaml --profile dask up --build

name: halengine

x-image: &image
  image: halengine
  pull_policy: never
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-client: &client
  PREFECT_API_URL: http://server:4200/api
  PREFECT_API_AUTH_STRING: admin:${PREFECT_PASSWORD:?set PREFECT_PASSWORD in deploy/.env}

services:
  database:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: prefect
      POSTGRES_DB: prefect
      POSTGRES_PASSWORD: ${DATABASE_PASSWORD:?set DATABASE_PASSWORD in deploy/.env}
    volumes:
      - database:/var/lib/postgresql/data
    networks: [database]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=prefect]
      interval: 5s
      retries: 20

  server:
    <<: *image
    # The others use this image. Services that build one tag at the same time can fail.
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command: [prefect, server, start, --host, 0.0.0.0]
    environment:
      PREFECT_SERVER_API_AUTH_STRING: admin:${PREFECT_PASSWORD:?set PREFECT_PASSWORD in deploy/.env}
      PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS: http://127.0.0.1:4200
      PREFECT_SERVER_UI_API_URL: http://127.0.0.1:4200/api
      PREFECT_SERVER_UI_STATIC_DIRECTORY: /home/halengine/ui
      PREFECT_SERVER_DATABASE_DRIVER: postgresql+asyncpg
      PREFECT_SERVER_DATABASE_HOST: database
      PREFECT_SERVER_DATABASE_NAME: prefect
      PREFECT_SERVER_DATABASE_USER: prefect
      PREFECT_SERVER_DATABASE_PASSWORD: ${DATABASE_PASSWORD:?set DATABASE_PASSWORD in deploy/.env}
    ports:
      - 127.0.0.1:4200:4200
    networks: [database, default]
    depends_on:
      database: { condition: service_healthy }
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:4200/api/health')"]
      interval: 5s
      retries: 40

  register:
    <<: *image
    restart: "no"
    command:
      - sh
      - -c
      - >-
        python -c 'import sys; from halengine.cli.cron import check_schedule; check_schedule(sys.argv[1], "UTC")'
        "$$HALENGINE_CRON" &&
        prefect work-pool create halengine --type process --overwrite &&
        prefect --no-prompt deploy --all --prefect-file /opt/halengine/deploy/prefect.yaml
    environment:
      <<: *client
      HALENGINE_STUDY: /study/${STUDY_FILE:-study.toml}
      HALENGINE_OUT: /reports
      HALENGINE_STORE: /store
      HALENGINE_CRON: ${CRON:-0 6 * * 1}
      HALENGINE_DASK: ${DASK_ADDRESS:-}
    depends_on:
      server: { condition: service_healthy }

  worker:
    <<: *image
    command: [prefect, worker, start, --pool, halengine]
    environment:
      <<: *client
      # For a source with url_env = "SOURCE_URL".
      SOURCE_URL: ${SOURCE_URL:-}
    volumes:
      - type: bind
        source: ${STUDY_FOLDER:?set STUDY_FOLDER in deploy/.env}
        target: /study
        read_only: true
      - store:/store
      - reports:/reports
    networks: [default, dask]
    depends_on:
      register: { condition: service_completed_successfully }

  # Whoever reaches a Dask scheduler can run code on its workers, so it publishes no port.
  dask-scheduler:
    <<: *image
    profiles: [dask]
    command: [dask, scheduler, --no-dashboard]
    networks: [dask]

  dask-worker:
    <<: *image
    profiles: [dask]
    command: [dask, worker, "tcp://dask-scheduler:8786", --nthreads, "1", --no-dashboard]
    environment: *client
    volumes:
      - store:/store
    networks: [default, dask]
    deploy:
      replicas: 2
    depends_on: [dask-scheduler]

networks:
  database: { internal: true }
  dask: { internal: true }

volumes:
  database:
  store:
  reports:
