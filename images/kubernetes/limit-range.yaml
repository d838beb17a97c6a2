# The memory limit of a machine that sets no `machine.memory`. Keep it well under a node's size.
# The small request makes a machine the first to be evicted or killed when its node runs short.
apiVersion: v1
kind: LimitRange
metadata:
  name: acp-runner
spec:
  limits:
    - type: Container
      default:
        memory: 8Gi
      defaultRequest:
        memory: 64Mi
