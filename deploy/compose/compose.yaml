# Run ./setup first. See docs/deployment.md.
name: longhaul

x-service: &service
  image: ${LONGHAUL_IMAGE:-longhaul:local}
  pull_policy: never
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: [no-new-privileges]
  mem_limit: 2g
  stop_grace_period: 30s

x-access: &access
  LONGHAUL_TOKEN: ${LONGHAUL_TOKEN:?run deploy/compose/setup first}
  LONGHAUL_PRIVATE_NETWORK: "1"

# Only the services that call the model get its keys.
x-provider: &provider
  OPENAI_API_KEY:
  OPENAI_BASE_URL:
  ANTHROPIC_API_KEY:

services:
  orchestrator:
    <<: *service
    command:
      - orchestrator
      - --listen=:7401
      - --sandbox-addr=sandboxd:7402
      - --compactor-addr=dns:///compactor:7403
      - --store-addr=store:7404
      - --metrics-listen=:9090
    environment:
      <<: [*access, *provider]
      LONGHAUL_ALLOW_NOTIFY: ${LONGHAUL_ALLOW_NOTIFY:-}
    ports: ["127.0.0.1:${LONGHAUL_PORT:-7401}:7401"]
    networks: [services, outside]
    depends_on: [sandboxd, compactor, store]

  # Sandboxes run on the same engine, on its default bridge, which Docker keeps apart from the networks below.
  sandboxd:
    <<: *service
    command:
      - sandboxd
      - --listen=:7402
      - --data-dir=${LONGHAUL_SANDBOX_DATA:?}
      - --network=bridge
      - --metrics-listen=:9090
    environment: *access
    user: ${LONGHAUL_SANDBOX_USER:?}
    group_add: ["${LONGHAUL_DOCKER_GROUP:?}"]
    volumes:
      - ${LONGHAUL_DOCKER_SOCKET:?}:/var/run/docker.sock
      # The engine mounts uploads from here, so the path is the same inside and out.
      - ${LONGHAUL_SANDBOX_DATA}:${LONGHAUL_SANDBOX_DATA}
    networks: [services]

  compactor:
    <<: *service
    command:
      - compactor
      - --listen=:7403
      - --metrics-listen=:9090
    environment:
      <<: [*access, *provider]
    networks: [services, outside]
    deploy:
      replicas: 2

  store:
    <<: *service
    command:
      - store
      - --listen=:7404
      - --data-dir=/data
      - --metrics-listen=:9090
    environment: *access
    volumes: [database:/data]
    networks: [services]

networks:
  services:
    internal: true
  outside:

volumes:
  database:
