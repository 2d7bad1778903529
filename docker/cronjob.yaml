# Looks for a new dump every night, and builds it in one pod. The secret holds the AWS_ variables.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: divshift-refresh
spec:
  schedule: "17 3 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # What fails tonight is taken up tomorrow.
      backoffLimit: 0
      activeDeadlineSeconds: 82800
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: refresh
              image: divshift-spark
              args: [divshift, refresh, "s3://my-bucket/layers/layers.toml", --store, "s3://my-bucket/store"]
              envFrom:
                - secretRef:
                    name: divshift-s3
              resources:
                requests:
                  cpu: "4"
                  memory: 16Gi
                  ephemeral-storage: 200Gi
                limits:
                  cpu: "4"
                  memory: 16Gi
