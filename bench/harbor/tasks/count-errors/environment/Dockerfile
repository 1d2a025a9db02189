FROM longhaul-test:debian
WORKDIR /app
# Together the logs are too long for a window of 32,000 tokens.
RUN mkdir logs && seq 6000 | awk '{ print "request", $1, ($1 % 7 ? "INFO served from the cache" : "ERROR timed out") > ("logs/" int(($1 - 1) / 500) ".log") }'
