# A million images on KubeRay 1.6 or later. Not run by the project's tests.
#   kubectl create secret generic simreal-store \
#     --from-literal=AWS_ACCESS_KEY_ID=... --from-literal=AWS_SECRET_ACCESS_KEY=...
#   kubectl apply -f rayjob.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: simreal-gen
spec:
  entrypoint: simreal-gen run scene=bin_pick n=1e6 out=s3://YOUR_BUCKET/bin_pick ray.address=auto workers=128
  # If the head is lost, a new cluster goes on where this one stopped.
  backoffLimit: 5
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams:
        num-cpus: "0" # Its cores are the driver's.
      template:
        spec:
          containers:
            - name: head
              image: YOUR_REGISTRY/simreal-gen
              envFrom:
                - secretRef:
                    name: simreal-store
              resources:
                requests: {cpu: "4", memory: 8Gi}
                limits: {cpu: "4", memory: 8Gi}
    workerGroupSpecs:
      - groupName: render
        replicas: 1
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: YOUR_REGISTRY/simreal-gen
                envFrom:
                  - secretRef:
                      name: simreal-store
                resources:
                  requests: {cpu: "16", memory: 32Gi}
                  limits: {cpu: "16", memory: 32Gi}
