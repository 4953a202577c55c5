# Three daemons that find each other through a headless service. Not yet run on a real cluster.
# docs/clusters.md says how to make the image and the two secrets.
apiVersion: v1
kind: Service
metadata:
  name: daglane
spec:
  clusterIP: None
  selector: {app: daglane}
  ports:
    - {name: grpc, port: 7400}
    - {name: data, port: 7401}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: daglane
spec:
  serviceName: daglane
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: daglane}
  template:
    metadata:
      labels: {app: daglane}
    spec:
      # The service's variables would start with DAGLANE_.
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
      containers:
        - name: daglaned
          image: daglane:local
          # Each node takes its pod's name. Actors that call others use the Unix socket.
          args:
            - --peers=daglane:7400
            - --data-port=7401
            - --listen=default
            - --token-file=/etc/daglane/token/token
            - --tls-cert=/etc/daglane/tls/tls.crt
            - --tls-key=/etc/daglane/tls/tls.key
            - --cache-dir=/var/cache/daglane
            - --cache-size=10GiB
            - --state-dir=/var/lib/daglane/state
          ports:
            - {name: grpc, containerPort: 7400}
            - {name: data, containerPort: 7401}
          # The kubelet's gRPC probe cannot speak TLS. With --allow-plaintext, use `grpc: {port: 7400}`.
          readinessProbe:
            tcpSocket: {port: grpc}
            periodSeconds: 2
          livenessProbe:
            exec:
              command: [daglane, ping]
            periodSeconds: 10
            timeoutSeconds: 10
          resources:
            requests: {cpu: "2", memory: 4Gi}
            # Channels may take half of the memory limit. For GPUs, add `nvidia.com/gpu: 8`, and more
            # processors and memory.
            limits: {memory: 4Gi}
          volumeMounts:
            - {name: token, mountPath: /etc/daglane/token, readOnly: true}
            - {name: tls, mountPath: /etc/daglane/tls, readOnly: true}
            - {name: cache, mountPath: /var/cache/daglane}
            - {name: state, mountPath: /var/lib/daglane}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - {name: token, secret: {secretName: daglane-token, defaultMode: 0440}}
        - {name: tls, secret: {secretName: daglane-tls, defaultMode: 0440}}
        - {name: cache, emptyDir: {sizeLimit: 12Gi}}
        # NCCL needs more than the 64 MiB that /dev/shm has by default. This counts towards the limit.
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: 1Gi}}
  # Each pod keeps the graphs that were published through it, with their code and weights.
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
