# Set the image and the configuration, and create the Secret "cachewarden". See docs/install.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: cachewarden
data:
  cachewarden.yaml: |
    kafka:
      brokers: ${KAFKA_BROKERS}
      group: shop
    redis:
      url: ${REDIS_URL}
    mysql:
      url: ${MYSQL_URL}
    http:
      listen: 0.0.0.0:9464
    invalidate:
      change_topics: ['^cdc\.shop\..*', cdc, __debezium-heartbeat.cdc]
      rules:
        - table: shop.products
          keys: ["product:{id}"]
    write_behind:
      topics: [cache.write]
      wal_dir: /var/lib/cachewarden/wal
      tables:
        - table: shop.page_views
---
apiVersion: v1
kind: Service
metadata:
  name: cachewarden
  labels: {app.kubernetes.io/name: cachewarden}
spec:
  clusterIP: None
  # The metrics of a pod that isn't ready say why.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: cachewarden}
  ports:
    - {name: http, port: 9464, targetPort: http}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: cachewarden
spec:
  serviceName: cachewarden
  replicas: 2
  podManagementPolicy: Parallel
  # A WAL may hold the only copy of some writes, so a volume is deleted only by hand.
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Retain, whenScaled: Retain}
  selector:
    matchLabels: {app.kubernetes.io/name: cachewarden}
  template:
    metadata:
      labels: {app.kubernetes.io/name: cachewarden}
    spec:
      # Longer than shutdown_timeout.
      terminationGracePeriodSeconds: 35
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 9464
        runAsGroup: 9464
        fsGroup: 9464
        # Otherwise every mount would open the WAL's files to the group.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: cachewarden
          image: registry.example.com/cachewarden:0.2.0
          envFrom:
            - secretRef: {name: cachewarden}
          ports:
            - {name: http, containerPort: 9464}
          # /healthz ignores the servers, so an outage restarts nothing.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: configuration, mountPath: /etc/cachewarden, readOnly: true}
            - {name: wal, mountPath: /var/lib/cachewarden}
      volumes:
        - name: configuration
          configMap: {name: cachewarden}
  volumeClaimTemplates:
    - metadata:
        name: wal
      spec:
        accessModes: [ReadWriteOnce]
        # Keep it larger than write_behind.wal_max_size.
        resources:
          requests: {storage: 2Gi}
