ARG BASE=debian:12-slim
ARG MICROMAMBA=mambaorg/micromamba:2.3.2

FROM ${MICROMAMBA} AS micromamba

FROM ${BASE} AS build
# Debian's librdkafka is too old for SCRAM on Kafka 4 and has no OIDC, so conda-forge's is used.
COPY --from=micromamba /bin/micromamba /usr/local/bin/
ENV CACHEWARDEN_CACHE=/opt/cachewarden
WORKDIR /src
COPY scripts/setup.sh scripts/
RUN scripts/setup.sh build package librdkafka
COPY . .
RUN deploy/image/build.sh /opt/cachewarden/conda/librdkafka build

FROM ${BASE}
COPY --from=build /opt/cachewarden/conda/librdkafka /opt/cachewarden/conda/librdkafka
COPY --from=build /src/build/cachewarden_*.deb /tmp/
# A fixed id, so that a volume keeps its owner from one image to the next.
RUN useradd --uid 9464 --user-group --home-dir /var/lib/cachewarden --shell /usr/sbin/nologin cachewarden \
    && apt-get update \
    && apt-get install -y --no-install-recommends /tmp/cachewarden_*.deb ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* /tmp/cachewarden_*.deb
USER 9464:9464
# The default state_dir and wal_dir are below it.
WORKDIR /var/lib/cachewarden
VOLUME /var/lib/cachewarden
ENV CACHEWARDEN_CONFIG=/etc/cachewarden/cachewarden.yaml
EXPOSE 9464
HEALTHCHECK --interval=10s CMD ["curl", "-fsS", "http://127.0.0.1:9464/healthz"]
ENTRYPOINT ["cachewarden"]
CMD ["run"]
