# Adds the demo's scripted model to compose.yaml. scripts/check-compose uses it.
services:
  model:
    image: ${LONGHAUL_IMAGE:-longhaul:local}
    pull_policy: never
    init: true
    command: [/demomodel, --listen=:8080]
    volumes: ["${LONGHAUL_DEMO_MODEL:?}:/demomodel:ro"]
    networks: [outside]
  orchestrator:
    environment: &scripted
      OPENAI_BASE_URL: http://model:8080/v1
      OPENAI_API_KEY: ""
      ANTHROPIC_API_KEY: ""
    depends_on: [model]
  compactor:
    environment: *scripted
