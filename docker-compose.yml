# A trial stack on one machine. `docker compose up` trains on synthetic data, and
# `DATA=creditcard.csv docker compose up` on that file. See docs/deployment.md.
name: fraudstream

x-kafka-client: &kafka-client
  FRAUDSTREAM_BOOTSTRAP_SERVERS: kafka:19092

x-history-client: &history-client
  FRAUDSTREAM_HISTORY_STORE: valkey://valkey:6379
  # The default is public. With real card numbers, set HISTORY_SECRET before the first start.
  FRAUDSTREAM_HISTORY_SECRET: ${HISTORY_SECRET:-trial-only-public-secret}

x-streaming: &streaming
  build: {context: ., dockerfile: deploy/Dockerfile, target: scorer}
  depends_on:
    kafka: {condition: service_healthy}
    trainer: {condition: service_completed_successfully}
  restart: on-failure
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]

services:
  kafka:
    image: apache/kafka:4.4.0
    environment:
      CLUSTER_ID: ZnJhdWRzdHJlYW0tZGVtbw
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: CONTAINERS://0.0.0.0:19092,HOST://0.0.0.0:9092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: CONTAINERS://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: CONTAINERS:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: CONTAINERS
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: 3
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_TRANSACTION_STATE_LOG_NUM_PARTITIONS: 3
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      # The producer never stops, so each partition keeps its latest 512 MiB.
      KAFKA_LOG_RETENTION_BYTES: 536870912
      KAFKA_LOG_SEGMENT_BYTES: 134217728
      KAFKA_LOG4J_ROOT_LOGLEVEL: WARN
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/19092"]
      interval: 3s
      start_period: 2m

  valkey:
    image: valkey/valkey:9.1.0
    command: valkey-server --bind 0.0.0.0 --protected-mode no --dir /data
      --appendonly yes --maxmemory-policy noeviction --loglevel warning
    volumes: ["valkey:/data"]
    healthcheck:
      test: [CMD, valkey-cli, -e, -h, 127.0.0.1, ping]
      interval: 3s
      start_period: 1m

  trainer:
    build: {context: ., dockerfile: deploy/Dockerfile, target: trainer}
    entrypoint: []
    command:
      - sh
      - -ec
      - |
        if [ -z "$$TABLE" ]; then
          echo "DATA is not set: the transactions are synthetic." >&2
          TABLE=/data/synthetic.csv
          [ -e "$$TABLE" ] || fraudstream data synth --raw --rows 300000 --out "$$TABLE"
        fi
        fraudstream train "$$TABLE" --kind autoencoder --if-missing \
          --out /models/model.onnx --held-out /data/held-out.parquet
        # The store gets the rows before the held-out ones, which the producer sends.
        until=$$(python -m fraudstream.tools.demo.held_out /models/model.onnx /data/held-out.parquet)
        fraudstream backfill "$$TABLE" --model /models/model.onnx "$$until"
    depends_on:
      valkey: {condition: service_healthy}
    environment:
      <<: *history-client
      TABLE: ${DATA:+/input/${DATA}}
    init: true
    volumes:
      - models:/models
      - data:/data
      # The file keeps its name, because the extension determines its format.
      - type: bind
        source: ${DATA:-/dev/null}
        target: /input/${DATA:-none}
        read_only: true
        bind: {create_host_path: false}

  scorer:
    <<: *streaming
    command: run
    environment:
      <<: [*kafka-client, *history-client]
      FRAUDSTREAM_MODEL: /models/model.onnx
      FRAUDSTREAM_SHADOW_MODEL: /models/shadow.onnx
      FRAUDSTREAM_RULES: /rules/${DATA:+generic-}rules.toml
      FRAUDSTREAM_METRICS: 0.0.0.0:8000
    volumes: ["models:/models:ro", "./stream/fraudstream/tools/demo/rules:/rules:ro"]
    stop_grace_period: 45s
    healthcheck: &readiness
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:8000/readyz')"]
      interval: 5s
      start_period: 2m

  feedback:
    <<: *streaming
    command: feedback
    environment:
      <<: [*kafka-client, *history-client]
      FRAUDSTREAM_MODEL: /models/model.onnx
      FRAUDSTREAM_LABEL_DELAY: ${LABEL_DELAY:-1d}
      FRAUDSTREAM_METRICS: 0.0.0.0:8000
    volumes: ["models:/models:ro"]
    stop_grace_period: 30s
    healthcheck: *readiness

  producer:
    <<: *streaming
    entrypoint: []
    command:
      - sh
      - -ec
      - |
        # A user's file may have no labels or dates, so it needs an explicit LABEL_DELAY.
        [ -n "$$DATA" ] || LABEL_DELAY=$${LABEL_DELAY:-1d}
        exec fraudstream replay /data/held-out.parquet --topic transactions --partitions 6 \
          --rate 50 --loop $${LABEL_DELAY:+--labels-topic fraud-labels --label-delay "$$LABEL_DELAY"}
    environment:
      <<: *kafka-client
      DATA: ${DATA:-}
      LABEL_DELAY: ${LABEL_DELAY:-}
    init: true
    volumes: ["data:/data:ro"]

  prometheus:
    image: prom/prometheus:v3.16.0
    command: [--config.file=/etc/prometheus/prometheus.yml, --storage.tsdb.path=/prometheus]
    depends_on:
      scorer: {condition: service_healthy}
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./deploy/prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]
      interval: 5s
      start_period: 1m

  grafana:
    image: grafana/grafana:13.4.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/fraudstream.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_LOG_LEVEL: warn
    depends_on:
      prometheus: {condition: service_healthy}
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./deploy/grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./deploy/grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro

volumes:
  kafka:
  valkey:
  models:
  data:
  prometheus:
