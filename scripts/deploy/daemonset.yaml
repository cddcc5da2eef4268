# The agent on every GPU node. docs/deploying.md has what a job's pod needs. First:
#   kubectl create secret generic ringside-token --from-file=token
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: ringside-agent
spec:
  selector:
    matchLabels: {app: ringside-agent}
  template:
    metadata:
      labels: {app: ringside-agent}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9743"
        prometheus.io/scheme: https
    spec:
      # Only NVIDIA's runtime gives the pod NVML. Remove this where that is the default, and has no class.
      runtimeClassName: nvidia
      nodeSelector: {nvidia.com/gpu.present: "true"}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      # So that Prometheus's `instance` is the node, whichever pod runs the agent.
      hostNetwork: true
      # So that the probes, and `ringside trace` in this pod, reach the node's jobs.
      hostPID: true
      automountServiceAccountToken: false
      containers:
        - name: agent
          image: ringside:0.1.0  # yours, with `make install` and py-spy in it
          command: [ringside, agent, --listen, "0.0.0.0:9743", --node, $(NODE_NAME), --history-dir, /var/lib/ringside/history,
                    --token-file, /etc/ringside/token]
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            # For NVML, from NVIDIA's container runtime. It takes no GPU from the jobs.
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
          ports:
            - {name: metrics, containerPort: 9743}
          livenessProbe:
            httpGet: {path: /healthy, port: metrics}
            periodSeconds: 60
            timeoutSeconds: 10
          # The default AppArmor and SELinux profiles forbid pinning in a bpffs, whatever the capabilities.
          securityContext: {privileged: true}
          # The BPF maps count as this pod's memory: 4 MiB each.
          resources:
            requests: {cpu: 20m, memory: 256Mi}
            limits: {memory: 1Gi}
          volumeMounts:
            - {name: bpffs, mountPath: /sys/fs/bpf}
            - {name: socket, mountPath: /run/ringside}
            - {name: state, mountPath: /var/lib/ringside}
            - {name: token, mountPath: /etc/ringside, readOnly: true}
      volumes:
        - name: token
          secret: {secretName: ringside-token, defaultMode: 0400}
        - name: bpffs
          hostPath: {path: /sys/fs/bpf, type: Directory}
        - name: socket
          hostPath: {path: /run/ringside, type: DirectoryOrCreate}
        - name: state
          hostPath: {path: /var/lib/ringside, type: DirectoryOrCreate}
