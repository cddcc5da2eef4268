# A job's pod under Pod Security's baseline level, which forbids the DaemonSet and its hostPath.
# The agent runs beside the job with no rights, and reads its maps in /dev/shm. It needs Kubernetes 1.29.
# Whoever makes this pod can read the token, so give each team its own:
#   kubectl create secret generic ringside-token --from-file=token
apiVersion: v1
kind: Pod
metadata:
  name: train
  annotations:
    prometheus.io/scrape: "true"
    prometheus.io/port: "9743"
    prometheus.io/scheme: https
spec:
  restartPolicy: Never
  # So that the agent sees whether the job's processes still run.
  shareProcessNamespace: true
  # Both containers must have one user.
  securityContext: {runAsUser: 1000, runAsGroup: 1000, fsGroup: 1000}
  initContainers:
    - name: ringside-agent
      restartPolicy: Always  # it runs for as long as the job does
      image: ringside:0.1.0  # yours
      command: [ringside, agent, --listen, "0.0.0.0:9743", --node, $(NODE_NAME), --history-dir, /history/ringside,
                --token-file, /etc/ringside/token]
      env:
        - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
        - {name: RINGSIDE_AGENT_SOCKET, value: "off"}
      ports:
        - {name: metrics, containerPort: 9743}
      volumeMounts:
        - {name: shm, mountPath: /dev/shm}
        - {name: history, mountPath: /history}
        - {name: token, mountPath: /etc/ringside, readOnly: true}
  containers:
    - name: train
      image: train:latest  # yours, with the plugin in it
      command: [torchrun, --nproc-per-node, "8", train.py]
      env:
        - {name: NCCL_PROFILER_PLUGIN, value: libnccl-profiler-ringside.so}
        - {name: RINGSIDE_AGENT_SOCKET, value: "off"}
        - {name: JOB_NAME, valueFrom: {fieldRef: {fieldPath: "metadata.labels['job-name']"}}}
        - name: JOBSET_NAME
          valueFrom: {fieldRef: {fieldPath: "metadata.labels['jobset.sigs.k8s.io/jobset-name']"}}
      volumeMounts:
        - {name: shm, mountPath: /dev/shm}
  volumes:
    - {name: token, secret: {secretName: ringside-token, defaultMode: 0440}}
    - {name: shm, emptyDir: {medium: Memory}}
    # The history ends with the pod, unless this is a persistent volume.
    - {name: history, emptyDir: {}}
