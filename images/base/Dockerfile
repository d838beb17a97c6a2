FROM debian:trixie-slim
COPY packages /tmp/packages
RUN apt-get update \
    && xargs apt-get install --yes --no-install-recommends < /tmp/packages \
    && rm -rf /var/lib/apt/lists/* /tmp/packages
