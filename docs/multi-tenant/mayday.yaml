listen: 127.0.0.1:8787
admin: {listen: "127.0.0.1:8788"}
upstreams:
  openai:
    kind: model
    url: http://127.0.0.1:9000 # in production: https://api.openai.com
    headers: {Authorization: "Bearer ${file:secrets/openai}"}
notify:
  app: {webhook: "http://127.0.0.1:9001/mayday", secret: "${file:secrets/hook}", decisions: true}

defaults:
  mode: shadow
  paused:
    on_blocked: message # the customer is told at once, and never left waiting
    message: A colleague has to approve this. I will be back with you.
    gates_stop: call
  require_approval:
    - {tool: refund, when: {amount: {gt: 500}}, reason: Large refund, route: billing}

plans:
  free:
    allow: {models: [gpt-4o-mini]}
    budgets: {tenant: {month: {usd: 5}}}
    require_approval:
      - {tool: refund, when: {amount: {gt: 50}}, reason: Refund on the free plan, route: billing}
  pro:
    allow: {models: ["gpt-4o*"]}
    budgets: {tenant: {month: {usd: 500}}, user: {day: {usd: 5}}}

tenants:
  acme:
    plan: free
    keys: ["sha256:ded8e255c8b35f40c182d38cd977d2b28a91c113196934e02d5544736d42b174"]
  globex:
    plan: pro
    keys: ["sha256:23d13bbe3168e4847390b02d6e23d6ced854a8d0e658b9811d384d8bc50bf174"]
