source:
  - kubernetes/apimachinery, StatusReason in pkg/apis/meta/v1/types.go
hosts: [kubernetes.default, kubernetes.default.svc, kubernetes.default.svc.cluster.local,
  "*.eks.amazonaws.com", "*.azmk8s.io"]
reads: ["POST /apis/authorization.k8s.io/{version}/{review}",
  "POST /apis/authentication.k8s.io/{version}/{review}"]
# These open with a GET, and then run commands.
writes: ["GET */pods/{pod}/exec", "GET */pods/{pod}/attach", "GET */pods/{pod}/portforward",
  "GET */nodes/{node}/proxy/exec/*", "GET */nodes/{node}/proxy/attach/*",
  "GET */nodes/{node}/proxy/portForward/*"]
failed_when:
  - {effect: write, $.kind: Status, $.status: Failure}
  - {request.query.watch: "*", $.type: ERROR}
code: [$.reason, $.object.reason]
message: $.object.message
fields: $.details.causes[*].field
retry_after: $.details.retryAfterSeconds
operation_id: header.Audit-Id
codes:
  repair: [BadRequest, Invalid, MethodNotAllowed, NotAcceptable, RequestEntityTooLarge,
    UnsupportedMediaType, Expired, Gone]
  missing: [NotFound]
  conflict: [AlreadyExists, Conflict]
  credentials: [Unauthorized]
  permission: [Forbidden]
  wait: [TooManyRequests]
  unavailable: [ServerTimeout]
  uncertain: [InternalError, StorageReadError]
  timeout: [Timeout]
  by_status: [ServiceUnavailable]
