# The whole stack on one machine. First: python3 deploy/make_secrets.py --notify URL
# Traffic between the containers is not encrypted, and every port is on loopback.
version: "3.9"

x-fleetdrill: &fleetdrill
  build:
    context: .
    dockerfile: deploy/Dockerfile
  restart: unless-stopped
  init: true

x-store-and-channel: &store-and-channel
  FLEETDRILL_NOTIFY_FILE: /run/secrets/notify
  FLEETDRILL_STORE: postgresql://timescaledb/fleetdrill?sslmode=disable
  FLEETDRILL_STORE_USER: backend
  FLEETDRILL_STORE_PASSWORD_FILE: /run/secrets/store_password
  XDG_STATE_HOME: /data

services:
  mosquitto:
    image: eclipse-mosquitto:2.0.22
    restart: unless-stopped
    command: [sh, /start_mosquitto.sh]
    volumes:
      - ./deploy/start_mosquitto.sh:/start_mosquitto.sh:ro
      - ./src/fleetdrill/broker/mosquitto:/shipped:ro
    secrets: [broker_password, device_passwords]
    ports: ["127.0.0.1:1883:1883"]
    ulimits:
      nofile: 65536
    healthcheck:
      test: mosquitto_sub -u backend -P "$$(cat /run/secrets/broker_password)" -t fleetdrill/tempo -E
      interval: 5s

  redis:
    image: redis:7.4.2-alpine
    restart: unless-stopped
    command: [redis-server, /etc/redis.conf, --include, /run/secrets/queue_login]
    volumes:
      - ./deploy/redis.conf:/etc/redis.conf:ro
    secrets: [queue_login, queue_password]
    healthcheck:
      test: REDISCLI_AUTH="$$(cat /run/secrets/queue_password)" redis-cli ping | grep -q PONG
      interval: 5s

  timescaledb:
    image: timescale/timescaledb:2.21.3-pg15
    restart: unless-stopped
    environment:
      POSTGRES_PASSWORD_FILE: /run/secrets/postgres_password
      TIMESCALEDB_TELEMETRY: "off"
      # Without these, the image's tuning script dies on a host that has no memory cgroup.
      TS_TUNE_MEMORY: 2GB
      TS_TUNE_NUM_CPUS: 2
    volumes:
      - ./deploy/roles.sql:/docker-entrypoint-initdb.d/100_roles.sql:ro
      - store:/var/lib/postgresql/data
    secrets: [postgres_password, store_password, reader_password]
    ports: ["127.0.0.1:5432:5432"]
    healthcheck:
      # Over TCP, because the server that runs the first-start scripts listens only on a socket.
      test: pg_isready -h 127.0.0.1 -U postgres -d fleetdrill
      interval: 5s
      start_period: 60s

  backend:
    <<: *fleetdrill
    command: [backend, --monitor, "0.0.0.0:9464"]
    # Time to store what it holds, and to send its last messages.
    stop_grace_period: 30s
    environment:
      <<: *store-and-channel
      FLEETDRILL_BROKER: mqtt://mosquitto
      FLEETDRILL_BROKER_USER: backend
      FLEETDRILL_BROKER_PASSWORD_FILE: /run/secrets/broker_password
      FLEETDRILL_QUEUE: redis://redis
      FLEETDRILL_QUEUE_PASSWORD_FILE: /run/secrets/queue_password
    volumes:
      - backend:/data
    secrets: [broker_password, notify, queue_password, store_password]
    ports: ["127.0.0.1:9464:9464"]
    depends_on:
      mosquitto: {condition: service_healthy}
      redis: {condition: service_healthy}
      timescaledb: {condition: service_healthy}
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request; urllib.request.urlopen("http://127.0.0.1:9464/health")
      interval: 5s
      start_period: 20s

  # A backend cannot report its own container's death, so this second process does. To hear of
  # the whole machine's death too, run it on another machine.
  watch:
    <<: *fleetdrill
    command: [watch]
    environment:
      <<: *store-and-channel
    volumes:
      - watch:/data
    secrets: [notify, store_password]
    depends_on:
      timescaledb: {condition: service_healthy}
    healthcheck:
      # It holds this lock for as long as it serves.
      test: flock --nonblock --conflict-exit-code 9 /data/fleetdrill/*/*/watch/alive.lock true; test $$? = 9
      interval: 30s

  fleet:
    <<: *fleetdrill
    command: [fleet, --passwords, /run/secrets/device_passwords]
    environment:
      FLEETDRILL_BROKER: mqtt://mosquitto
    volumes:
      - flash:/data
    secrets: [device_passwords]
    depends_on:
      mosquitto: {condition: service_healthy}
    healthcheck:
      # Every device writes a block each 15 minutes.
      test: find /data/flash -name '*.flash' -mmin -20 | grep -q .
      interval: 30s

  grafana:
    image: grafana/grafana-oss:11.4.0
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /run/secrets/grafana_password
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /dashboards/fleet.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    volumes:
      - ./deploy/grafana/store.yml:/etc/grafana/provisioning/datasources/store.yml:ro
      - ./deploy/grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/dashboards.yml:ro
      - ./deploy/grafana/fleet.json:/dashboards/fleet.json:ro
    secrets: [grafana_password, reader_password]
    ports: ["127.0.0.1:3000:3000"]
    depends_on:
      timescaledb: {condition: service_healthy}
    healthcheck:
      test: wget -q -O /dev/null http://127.0.0.1:3000/api/health
      interval: 10s

volumes:
  store:
  flash:
  backend:
  watch:

secrets:
  broker_password: {file: deploy/secrets/broker_password}
  device_passwords: {file: deploy/secrets/device_passwords}
  grafana_password: {file: deploy/secrets/grafana_password}
  notify: {file: deploy/secrets/notify}
  postgres_password: {file: deploy/secrets/postgres_password}
  queue_login: {file: deploy/secrets/queue_login}
  queue_password: {file: deploy/secrets/queue_password}
  reader_password: {file: deploy/secrets/reader_password}
  store_password: {file: deploy/secrets/store_password}
