# The four services, and nothing else. scripts/image gathers the files and builds it.
FROM scratch
COPY ca-certificates.crt /etc/ssl/certs/
COPY bin /bin
# A new volume takes its owner from the folder that it covers.
COPY --chown=65532:65532 empty /data
ENV PATH=/bin HOME=/data
USER 65532:65532
