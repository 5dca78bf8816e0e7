# Its variables come from the Secret `mayday`: see docs/deployment.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: mayday-policy
data:
  policy.yaml: |
    listen: 0.0.0.0:8787
    allowed_hosts: # in another namespace, put its name in place of `default`
      - mayday
      - mayday.default
      - mayday.default.svc
      - mayday.default.svc.cluster.local
      - mayday-review
      - mayday-review.default
      - mayday-review.default.svc
      - mayday-review.default.svc.cluster.local
    store: "redis://:${REDIS_PASSWORD}@mayday-redis:6379/0"
    admin:
      listen: 0.0.0.0:8788
      reviewers:
        ops: {token: "${OPS_TOKEN}"}
    upstreams:
      openai:
        kind: model
        url: https://api.openai.com
        headers: {Authorization: "Bearer ${OPENAI_API_KEY}"}
    tenants:
      default:
        keys: ["${MAYDAY_KEY}"]
        budgets:
          run: {tokens: 200000, tool_calls: 50}
