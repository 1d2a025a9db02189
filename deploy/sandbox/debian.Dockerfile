# longhaul-test:debian, a sandbox with the usual tools.
# scripts/engine reads both arguments to make the same image without a registry.
ARG BUN_VERSION=1.4.5
FROM oven/bun:${BUN_VERSION}-slim AS bun

FROM debian:bookworm-slim
ARG PACKAGES="bash ca-certificates curl git procps python3 ripgrep"
RUN apt-get update \
    && apt-get install -y --no-install-recommends ${PACKAGES} \
    && rm -rf /var/lib/apt/lists/*
COPY --from=bun /usr/local/bin/bun /usr/local/bin/bun
RUN ln -s bun /usr/local/bin/bunx
