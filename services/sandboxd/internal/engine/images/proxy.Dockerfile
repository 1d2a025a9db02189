# longhaul-proxy:1, which holds a sandbox to its list of hosts.
FROM debian:bookworm-slim
ARG PACKAGES="nftables squid"
RUN apt-get update \
    && apt-get install -y --no-install-recommends ${PACKAGES} \
    && rm -rf /var/lib/apt/lists/*
