# The history store. A scorer pauses while it restarts, and repairs lost writes from Kafka.
apiVersion: v1
kind: Service
metadata:
  name: fraudstream-valkey
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: fraudstream-valkey}
  ports:
    - {name: valkey, port: 6379}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: fraudstream-valkey
spec:
  serviceName: fraudstream-valkey
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: fraudstream-valkey}
  template:
    metadata:
      labels: {app.kubernetes.io/name: fraudstream-valkey}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: valkey
          image: valkey/valkey:9.1.0
          command: [valkey-server]
          args:
            - --dir
            - /data
            - --appendonly
            - "yes"
            # Half of the memory limit, because rewriting the append-only file forks the process.
            - --maxmemory
            - 2gb
            - --maxmemory-policy
            - noeviction
            - --requirepass
            - $(VALKEY_PASSWORD)
          env:
            - name: VALKEY_PASSWORD
              valueFrom:
                secretKeyRef: {name: fraudstream-history, key: password}
          ports:
            - {name: valkey, containerPort: 6379}
          readinessProbe:
            tcpSocket: {port: valkey}
            periodSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 4Gi}
            limits: {memory: 4Gi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
