# Debian's etcd, which is the one that the tests run against.
FROM debian:bookworm-slim AS etcd
ARG ETCD_VERSION=3.4.23
RUN apt-get update \
    && apt-get install --yes --no-install-recommends "etcd-server=${ETCD_VERSION}-*" "etcd-client=${ETCD_VERSION}-*" \
    && rm -rf /var/lib/apt/lists/* \
    && install --directory --owner etcd --group etcd --mode 700 /data
USER etcd
VOLUME /data
ENTRYPOINT ["etcd"]

# The full image has the C compiler that the kernel needs.
FROM python:3.11-bookworm AS build
COPY . /src
RUN python -m venv /opt/cordwood
RUN /opt/cordwood/bin/pip install --no-cache-dir /src
RUN /opt/cordwood/bin/python -c "from cordwood.records import COMPILED; assert COMPILED"
RUN /opt/cordwood/bin/cordwood shims /opt/cordwood/bin

FROM python:3.11-slim-bookworm AS broker
COPY --from=build /opt/cordwood /opt/cordwood
# For the health checks and volumes of services that were written for Kafka's images.
RUN apt-get update && apt-get install --yes --no-install-recommends netcat-openbsd && rm -rf /var/lib/apt/lists/*
RUN mkdir -p /opt/kafka/bin /opt/bitnami/kafka/bin \
    && for each in /opt/kafka/bin /opt/bitnami/kafka/bin /usr/bin; do ln -s /opt/cordwood/bin/kafka-* $each; done
RUN useradd --uid 10001 --no-create-home cordwood \
    && install --directory --owner cordwood /data /kafka /var/lib/kafka /var/lib/kafka/data \
        /bitnami /bitnami/kafka /bitnami/kafka/data
USER cordwood
ENV PATH=/opt/cordwood/bin:$PATH
# Fallbacks, so that a mounted server.properties can replace them.
ENV CORDWOOD_FALLBACK_LOG_DIRS=/data
ENV CORDWOOD_FALLBACK_LISTENERS=PLAINTEXT://0.0.0.0:9092
ENV CORDWOOD_FALLBACK_ADVERTISED_LISTENERS=PLAINTEXT://localhost:9092
VOLUME /data
EXPOSE 9092
ENTRYPOINT ["cordwood"]
CMD ["serve", "--kafka-env"]
