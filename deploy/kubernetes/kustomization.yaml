# Expects the Secrets fraudstream-kafka and fraudstream-history, and the ConfigMap
# fraudstream-model: see docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: fraudstream

resources:
  - deployment.yaml
  - feedback.yaml
  - valkey.yaml
  - disruption-budget.yaml
  - pod-monitor.yaml # needs the Prometheus Operator
  - autoscaling.yaml # needs KEDA

images:
  - name: fraudstream
    newName: registry.example.com/fraudstream
    newTag: 0.1.0

configMapGenerator:
  - name: fraudstream-settings
    literals:
      - FRAUDSTREAM_BOOTSTRAP_SERVERS=kafka.example.com:9093
      - FRAUDSTREAM_INPUT_TOPIC=transactions
      - FRAUDSTREAM_GROUP=fraudstream

# KEDA watches the brokers, topic and group that are named above.
replacements:
  - source: {kind: ConfigMap, name: fraudstream-settings, fieldPath: data.FRAUDSTREAM_BOOTSTRAP_SERVERS}
    targets: [{select: {kind: ScaledObject}, fieldPaths: [spec.triggers.0.metadata.bootstrapServers]}]
  - source: {kind: ConfigMap, name: fraudstream-settings, fieldPath: data.FRAUDSTREAM_INPUT_TOPIC}
    targets: [{select: {kind: ScaledObject}, fieldPaths: [spec.triggers.0.metadata.topic]}]
  - source: {kind: ConfigMap, name: fraudstream-settings, fieldPath: data.FRAUDSTREAM_GROUP}
    targets: [{select: {kind: ScaledObject}, fieldPaths: [spec.triggers.0.metadata.consumerGroup]}]
