# evobatch as a job of KubeRay 1.6 or later. Untested on Kubernetes.
# Build an image with `pip install '.[jobs]'`, and make a volume claim named evobatch-results.
apiVersion: v1
kind: ConfigMap
metadata:
  name: evobatch-ray-bootstrap
data:
  # With this file in the head's home directory, Ray does not query the cloud metadata addresses.
  ray_bootstrap_config.yaml: "{}"
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: evobatch-sim2
spec:
  entrypoint: evobatch experiment=pgbsm_sim2 executor=cluster executor.address=auto executor.wait=600 output=/results/sim2
  backoffLimit: 3  # a retry resumes from the checkpoints on the volume
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"  # the image's
    authOptions: {mode: token}  # Ray does not start without a token
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"
      template:
        spec:
          containers:
            - name: head
              image: YOUR_IMAGE
              env:
                - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
                - {name: RAY_USAGE_STATS_REPORT_URL, value: ""}  # otherwise Ray still reports once
                - {name: HOME, value: /home/ray}  # if your image has another, change it here and below
              resources:
                limits: {cpu: "2", memory: 4Gi}
              volumeMounts:
                - {name: results, mountPath: /results}
                - name: ray-bootstrap
                  mountPath: /home/ray/ray_bootstrap_config.yaml
                  subPath: ray_bootstrap_config.yaml
          volumes:
            - name: results
              persistentVolumeClaim: {claimName: evobatch-results}
            - name: ray-bootstrap
              configMap: {name: evobatch-ray-bootstrap}
    workerGroupSpecs:
      - groupName: workers
        replicas: 8
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: YOUR_IMAGE
                env:
                  - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
                  - {name: RAY_USAGE_STATS_REPORT_URL, value: ""}
                resources:
                  limits: {cpu: "8", memory: 8Gi}
