FROM longhaul-test:debian
RUN install -d -o 4321 /srv/site
USER 4321
WORKDIR /srv/site
