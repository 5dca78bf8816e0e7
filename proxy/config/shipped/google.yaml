source:
  - googleapis-common-protos 1.76.0, google/rpc/code.proto and google/api/error_reason.proto
  - google-cloud-bigquery 3.47.2, retry.py and job/base.py
hosts: ["*.googleapis.com"]
reads: ["POST *:getIamPolicy", "POST *:testIamPermissions", "POST *:batchGet", "POST *:runQuery",
  "POST *:runAggregationQuery", "POST /v2/entries:list", POST /calendar/v3/freeBusy]
# An object's name may end like one of those verbs.
writes: [POST /storage/v1/b/*, POST /upload/*]
code:
  - $.error.details[*].reason
  - $.error.errors[*].reason
  - $.error.status
  - $.status.errorResult.reason
failed_when: {request: POST /bigquery/*, $.status.errorResult: "*"}
fields: ["$.error.details[*].fieldViolations[*].field", "$.error.errors[*].location"]
retry_after: $.error.details[*].retryDelay
operation_id: [$.name, $.jobReference.jobId]
rules:
  # RetryInfo names seconds even when the quota that is spent is the day's.
  - when: {status: [403, 429], "$.error.details[*].violations[*].quotaId": "*PerDay*"}
    route: money
    why: A daily quota is spent.
  - when: {status: [403, 429], "$.error.details[*].metadata.quota_limit": "*PerDay*"}
    route: money
    why: A daily quota is spent.
  - when: {status: [403, 429], "$.error.details[*].metadata.quota_limit_value": 0}
    route: money
    why: The project has no quota for this.
  - when: {status: 2xx, request: "* */operations/*", $.done: true, $.error: "*"}
    route: inspect
    why: The long-running operation failed, and may have done part of its work.
  - when: {status: 2xx, effect: write, $.name: "*operations/*", $.error: "*"}
    route: inspect
    why: The long-running operation failed, and may have done part of its work.
  - when: {status: 2xx, effect: write, $.name: "*operations/*", $.done: [false, null]}
    route: pending
  - when: {status: 2xx, effect: write, $.kind: "*#operation", $.status: [PENDING, RUNNING]}
    route: pending
  - when: {status: 2xx, effect: write, $.jobComplete: false}
    route: pending
  - when:
      status: 2xx
      request: POST /batch*
      header.content-type: multipart/mixed*
      text: ["*\nHTTP/1.1 4*", "*\nHTTP/1.1 5*"]
    route: inspect
    why: Some requests of the batch failed, and the rest may have completed.
batches:
  - {when: POST */insertAll, failed: $.insertErrors}
  - {when: {effect: write}, failed: $.partialFailureError}
  - when: "POST *:batchWrite"
    failed: $.status[?@.code > 0]
codes:
  repair: [INVALID_ARGUMENT, OUT_OF_RANGE, UNIMPLEMENTED, RESOURCE_PROJECT_INVALID,
    SYSTEM_PARAMETER_UNSUPPORTED, ORG_RESTRICTION_HEADER_INVALID, invalidQuery, invalidParameter,
    required, parseError, notImplemented, resourcesExceeded, responseTooLarge, fullSyncRequired]
  missing: [NOT_FOUND, notFound]
  conflict: [ALREADY_EXISTS, ABORTED, FAILED_PRECONDITION, failedPrecondition, conditionNotMet,
    duplicate, conflict, resourceInUse]
  inspect: [DATA_LOSS, CANCELLED, stopped]
  credentials: [UNAUTHENTICATED, API_KEY_INVALID, API_KEY_EXPIRED, ACCESS_TOKEN_EXPIRED,
    ACCESS_TOKEN_TYPE_UNSUPPORTED, CREDENTIALS_MISSING, CREDENTIAL_TYPE_UNSUPPORTED,
    CREDENTIAL_ANDROID_APP_INVALID, OVERLOADED_CREDENTIALS, JWT_TOKEN_INVALID,
    SESSION_COOKIE_INVALID, ACCOUNT_STATE_INVALID, ACCOUNT_TYPE_UNSUPPORTED, authError,
    keyInvalid, keyExpired]
  permission: [PERMISSION_DENIED, IAM_PERMISSION_DENIED, ACCESS_TOKEN_SCOPE_INSUFFICIENT,
    API_KEY_*_BLOCKED, SERVICE_DISABLED, SERVICE_NOT_VISIBLE, MCP_SERVER_DISABLED,
    USER_PROJECT_DENIED, CONSUMER_INVALID, accessDenied, accessNotConfigured, forbidden,
    insufficientPermissions, insufficientFilePermissions, appNotAuthorizedToFile]
  money: [BILLING_DISABLED, RESOURCE_QUOTA_EXCEEDED, EMULATOR_QUOTA_EXCEEDED, dailyLimitExceeded,
    quotaExceeded, storageQuotaExceeded, billingNotEnabled, billingTierLimitExceeded]
  policy: ["*_POLICY_VIOLATED", "*_RESTRICTION_VIOLATED", ORG_RESTRICTION_VIOLATION,
    CONSUMER_SUSPENDED, GCP_SUSPENDED, USER_BLOCKED_BY_ADMIN, blocked, policyViolation,
    domainPolicy]
  wait: [RESOURCE_EXHAUSTED, RATE_LIMIT_EXCEEDED, rateLimitExceeded, userRateLimitExceeded,
    sharingRateLimitExceeded, jobRateLimitExceeded, tableUnavailable]
  # code.proto warns that a write is not always safe to repeat after UNAVAILABLE.
  uncertain: [UNAVAILABLE, INTERNAL, UNKNOWN, backendError, internalError, badGateway,
    jobBackendError, jobInternalError]
  timeout: [DEADLINE_EXCEEDED]
  by_status: [invalid, badRequest]
