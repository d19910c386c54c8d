apiVersion: apps/v1
kind: Deployment
metadata:
  name: fraudstream
spec:
  # No `replicas`: KEDA sets it, and each apply would undo that.
  selector:
    matchLabels: {app.kubernetes.io/name: fraudstream}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels: {app.kubernetes.io/name: fraudstream}
    spec:
      # The scorer drains within 30 s of SIGTERM.
      terminationGracePeriodSeconds: 45
      automountServiceAccountToken: false
      # A Service's variables could collide with the FRAUDSTREAM_ options.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: fraudstream}
      containers:
        - name: scorer
          image: fraudstream
          args: [run]
          envFrom:
            - configMapRef: {name: fraudstream-settings}
          env:
            - {name: FRAUDSTREAM_MODEL, value: /models/model.onnx}
            - {name: FRAUDSTREAM_SHADOW_MODEL, value: /models/shadow.onnx}
            - {name: FRAUDSTREAM_CLIENT_CONFIG, value: /etc/fraudstream/client.properties}
            - {name: FRAUDSTREAM_METRICS, value: "0.0.0.0:8000"}
            - name: FRAUDSTREAM_HISTORY_SECRET
              valueFrom:
                secretKeyRef: {name: fraudstream-history, key: secret}
            - name: VALKEY_PASSWORD
              valueFrom:
                secretKeyRef: {name: fraudstream-history, key: password}
            - {name: FRAUDSTREAM_HISTORY_STORE, value: "valkey://:$(VALKEY_PASSWORD)@fraudstream-valkey:6379"}
          ports:
            - {name: metrics, containerPort: 8000}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            # A scorer uses one core; the second is for the Kafka client's threads.
            limits: {cpu: "2", memory: 1Gi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            # Mount the directory: a subPath mount never receives ConfigMap updates.
            - {name: models, mountPath: /models, readOnly: true}
            - {name: kafka, mountPath: /etc/fraudstream, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: models
          configMap: {name: fraudstream-model}
        - name: kafka
          secret: {secretName: fraudstream-kafka, defaultMode: 0440}
        - name: tmp
          emptyDir: {sizeLimit: 64Mi}
