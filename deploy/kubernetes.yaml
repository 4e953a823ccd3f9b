# A fleet on Kubernetes. Bring your own PostgreSQL, Redis and ingress.
#
# 1. Build the Dockerfile, push the image, and put its name in both `image` fields.
# 2. Make the secret:
#      (umask 077; set -C; dharma-gateway secrets generate > dharma.env)
#      # Add DHARMA_DATABASE_URL, DHARMA_REDIS_URL and GEMINI_API_KEY to it, and back it up.
#      kubectl create secret generic dharma --from-env-file=dharma.env
#    With no managed Google key, remove GEMINI_API_KEY_FILE below.
# 3. kubectl apply --filename deploy/kubernetes.yaml
# 4. The gateways wait until this has been run once. It prints the first tokens:
#      kubectl exec dharma-gateway-0 -- dharma-gateway init

apiVersion: v1
kind: ConfigMap
metadata:
  name: dharma
data:
  DHARMA_DATABASE_URL_FILE: /run/secrets/dharma/DHARMA_DATABASE_URL
  DHARMA_REDIS_URL_FILE: /run/secrets/dharma/DHARMA_REDIS_URL
  DHARMA_MASTER_KEY_FILE: /run/secrets/dharma/DHARMA_MASTER_KEY
  DHARMA_SIGNING_KEY_FILE: /run/secrets/dharma/DHARMA_SIGNING_KEY
  GEMINI_API_KEY_FILE: /run/secrets/dharma/GEMINI_API_KEY
  # Public keys, for a rotation of the signing key.
  DHARMA_TRUSTED_KEYS: ""
  # Keep terminationGracePeriodSeconds above this.
  DHARMA_SHUTDOWN_SECONDS: "600"
---
# Model calls. Point the ingress here.
apiVersion: v1
kind: Service
metadata:
  name: dharma-gateway
spec:
  selector:
    app.kubernetes.io/name: dharma-gateway
    app.kubernetes.io/component: gateway
  ports:
    - { name: http, port: 8080, targetPort: http }
---
# The admin API, MCP, the console and /metrics. It is headless, so that each pod can be scraped.
apiVersion: v1
kind: Service
metadata:
  name: dharma-admin
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: dharma-gateway
    app.kubernetes.io/component: gateway
  ports:
    - { name: admin, port: 8081, targetPort: admin }
---
# A journal holds spend that is not yet in the database, so each pod keeps its own volume.
# Deleting the volume of a pod that did not stop cleanly leaves that spend uncertain.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: dharma-gateway
spec:
  serviceName: dharma-admin
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: dharma-gateway
      app.kubernetes.io/component: gateway
  template:
    metadata:
      labels:
        app.kubernetes.io/name: dharma-gateway
        app.kubernetes.io/component: gateway
    spec:
      terminationGracePeriodSeconds: 640
      automountServiceAccountToken: false
      # Service links would add DHARMA_* variables that are not settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: dharma-gateway
              app.kubernetes.io/component: gateway
      containers:
        - name: gateway
          image: registry.example.com/dharma-gateway:VERSION
          args: [serve, --admin-port, "8081"]
          envFrom:
            - configMapRef: { name: dharma }
          ports:
            - { name: http, containerPort: 8080 }
            - { name: admin, containerPort: 8081 }
          # Ten minutes, for `init` or a migration.
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 3
          lifecycle:
            # New calls keep arriving until every node has seen the pod leave its Service.
            preStop:
              exec: { command: [sleep, "5"] }
          resources:
            requests: { cpu: "1", memory: 1Gi }
            # Room for DHARMA_BODY_MEMORY_MB (512) of large requests, and of large replies.
            limits: { memory: 3Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: tmp, mountPath: /tmp }
            - { name: secrets, mountPath: /run/secrets/dharma, readOnly: true }
      volumes:
        - name: tmp
          emptyDir: {}
        - name: secrets
          secret: { secretName: dharma, defaultMode: 0440 }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          # Well above DHARMA_JOURNAL_LIMIT_MB (4096).
          requests: { storage: 10Gi }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: dharma-gateway
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: dharma-gateway
      app.kubernetes.io/component: gateway
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: dharma-worker
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: dharma-gateway
      app.kubernetes.io/component: worker
  template:
    metadata:
      labels:
        app.kubernetes.io/name: dharma-gateway
        app.kubernetes.io/component: worker
    spec:
      terminationGracePeriodSeconds: 640
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: worker
          image: registry.example.com/dharma-gateway:VERSION
          args: [worker]
          envFrom:
            - configMapRef: { name: dharma }
          resources:
            requests: { cpu: 250m, memory: 256Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: tmp, mountPath: /tmp }
            - { name: secrets, mountPath: /run/secrets/dharma, readOnly: true }
      volumes:
        - name: data
          emptyDir: {}
        - name: tmp
          emptyDir: {}
        - name: secrets
          secret: { secretName: dharma, defaultMode: 0440 }
