# longhaul-test:postgres, Debian with its PostgreSQL.
# scripts/engine reads the argument to make the same image without a registry.
FROM debian:bookworm-slim
ARG PACKAGES="postgresql"
RUN apt-get update \
    && apt-get install -y --no-install-recommends ${PACKAGES} \
    && rm -rf /var/lib/apt/lists/*
