# Three brokers on etcd: docker compose up --wait
# From the host, connect to localhost:9092. From a container on this network, connect to broker1:19092.
name: cordwood

x-broker: &broker
  build:
    context: .
    target: broker
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on:
    etcd:
      condition: service_healthy
  healthcheck:
    # Not urllib, which would go through the http_proxy that Docker passes to containers.
    test:
      - CMD
      - python
      - -c
      - |
        from http.client import HTTPConnection
        broker = HTTPConnection("127.0.0.1:19092", timeout=2)
        broker.request("GET", "/v1/ready")
        raise SystemExit(broker.getresponse().status != 200)
    interval: 3s
    timeout: 5s
    retries: 5
    start_period: 30s

x-settings: &settings
  CORDWOOD_LISTENERS: HOST://0.0.0.0:9092,INTERNAL://0.0.0.0:19092
  CORDWOOD_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INTERNAL:PLAINTEXT
  CORDWOOD_INTER_BROKER_LISTENER_NAME: INTERNAL
  CORDWOOD_DEFAULT_REPLICATION_FACTOR: "3"
  # For the tools, when they are run with docker compose exec.
  CORDWOOD_BOOTSTRAP_SERVER: 127.0.0.1:19092

services:
  etcd:
    build:
      context: .
      target: etcd
      args:
        ETCD_VERSION: 3.4.23
    restart: unless-stopped
    command:
      - --data-dir=/data
      - --listen-client-urls=http://0.0.0.0:2379
      - --advertise-client-urls=http://etcd:2379
      - --listen-peer-urls=http://127.0.0.1:2380
      - --auto-compaction-mode=revision
      - --auto-compaction-retention=10000
    healthcheck:
      test: ["CMD", "etcdctl", "--endpoints=http://127.0.0.1:2379", "endpoint", "health"]
      interval: 3s
      timeout: 5s
      retries: 10
    volumes:
      - etcd:/data

  broker1:
    <<: *broker
    command: ["serve", "--node-id", "1", "--etcd", "http://etcd:2379"]
    environment:
      <<: *settings
      CORDWOOD_ADVERTISED_LISTENERS: HOST://localhost:9092,INTERNAL://broker1:19092
    ports:
      - 127.0.0.1:9092:9092
    volumes:
      - broker1:/data

  broker2:
    <<: *broker
    command: ["serve", "--node-id", "2", "--etcd", "http://etcd:2379"]
    environment:
      <<: *settings
      CORDWOOD_ADVERTISED_LISTENERS: HOST://localhost:9093,INTERNAL://broker2:19092
    ports:
      - 127.0.0.1:9093:9092
    volumes:
      - broker2:/data

  broker3:
    <<: *broker
    command: ["serve", "--node-id", "3", "--etcd", "http://etcd:2379"]
    environment:
      <<: *settings
      CORDWOOD_ADVERTISED_LISTENERS: HOST://localhost:9094,INTERNAL://broker3:19092
    ports:
      - 127.0.0.1:9094:9092
    volumes:
      - broker3:/data

volumes:
  etcd:
  broker1:
  broker2:
  broker3:
