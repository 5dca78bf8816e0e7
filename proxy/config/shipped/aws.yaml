source:
  - botocore 1.45.8, retries/standard.py and the service models under data/
hosts: ["*.amazonaws.com", "*.amazonaws.com.cn", "*.api.aws"]
reads:
  - request: POST /
    request.header.X-Amz-Target: ["*.Get*", "*.List*", "*.Describe*", "*.BatchGet*",
      DynamoDB_*.Query, DynamoDB_*.Scan, DynamoDB_*.TransactGetItems, Logs_*.FilterLogEvents]
    request.query.Action: null
    request.body.Action: null
  - request: POST /
    request.header.X-Amz-Target: null
    request.query.Action: null
    request.body.Action: &reading [Get*, List*, Describe*, Search*, Check*, Validate*, Simulate*,
      Estimate*, Download*, Select, DomainMetadata]
  - request: [GET *, HEAD *]
    request.header.X-Amz-Target: null
    request.query.Action: *reading
    request.body.Action: null
# The query protocol takes any action over GET.
rpc:
  - request.query.Action: "*"
  - request.body.Action: "*"
  - request.header.X-Amz-Target: "*"
# These are named like reads, but claim a task or may create a user. A comma shows two targets.
writes:
  - request.header.X-Amz-Target: ["*.GetActivityTask", RedshiftServerless.GetCredentials, "*,*"]
  - request.query.Action: GetClusterCredentials*
  - request.body.Action: GetClusterCredentials*
  - GET /confirmdestination/*
# S3 starts its 200 before a copy or a multipart upload has finished.
failed_when: {effect: write, $.Error.Code: "*"}
code:
  - $.__type
  - header.x-amzn-ErrorType
  - $.Error.Code
  - $.ErrorResponse.Error.Code
  - $.Response.Errors.Error.Code
# From `namespace#Code` and `Code:http://...`.
code_pattern: "^(?:[^#:]*#)?([^#:]+)"
message: [$.Message, $.Error.Message, $.ErrorResponse.Error.Message,
  $.Response.Errors.Error.Message, $.errorMessage]
fields: ["$.fieldList[*].name", "$.fieldList[*].path", $.Error.ArgumentName]
operation_id: [header.x-amzn-RequestId, header.x-amz-request-id, $.Error.RequestId]
rules:
  - when: {status: 2xx, header.X-Amz-Function-Error: "*"}
    route: inspect
    why: The function ran and failed, and may have done part of its work.
  - when: {status: 200, request: POST */functions/*/invocations}
    route: ok
    why: The function ran without an error, and the body is its own result.
batches:
  - when: {request: POST /, request.header.X-Amz-Target: "*Batch*"}
    failed: ["$.UnprocessedItems.*", "$.UnprocessedKeys.*.Keys", "$.Responses[?@.Error]"]
  - when: {effect: write, "$.Failed[?!@.Id]": null}
    failed:
      - $.Failed
      - $.PublishBatchResponse.*.Failed.member
      - $.SendMessageBatchResponse.*.BatchResultErrorEntry
      - $.DeleteMessageBatchResponse.*.BatchResultErrorEntry
    completed:
      - $.Successful[*].Id
      - $.PublishBatchResponse.*.Successful..Id
      - $.SendMessageBatchResponse.*.SendMessageBatchResultEntry..Id
      - $.DeleteMessageBatchResponse.*.DeleteMessageBatchResultEntry..Id
    code: $.Code
  - when: {effect: write}
    failed: $.DeleteResult.Error
    completed: $.DeleteResult.Deleted..Key
  - when: {effect: write}
    failed:
      - $.Entries[?length(@.ErrorCode) > 0]
      - $.Records[?length(@.ErrorCode) > 0]
      - $.RequestResponses[?length(@.ErrorCode) > 0]
    completed: ["$.Entries[*].EventId", "$.Records[*].SequenceNumber",
      "$.RequestResponses[*].RecordId"]
    code: $.ErrorCode
  - when: {effect: write}
    failed: [$.errors, $.Errors, $.failures, $.Failures, $.failed, $.Failed,
      $.failedItems, $.FailedItems,
      $.FailedEntries, $.failedEntries, $.FailedRequests, $.failedRequests, $.failedRecords,
      $.errorEntries, $.ErrorList, $.Unsuccessful, $.unsuccessful, "$.*.unsuccessful.item",
      $.UnprocessedAccounts, $.unprocessedAccounts, $.UnprocessedFindings, $.rejectedLogEventsInfo]
codes:
  repair: [ValidationException, ValidationError, SerializationException, BadRequestException,
    InvalidRequest, InvalidRequestException, InvalidArgument, InvalidArgumentException,
    InvalidParameter*, InvalidInput*, InvalidAction, InvalidNextTokenException, MissingParameter,
    Malformed*, BadDigest, InvalidDigest, EntityTooLarge, EntityTooSmall, IncompleteBody,
    InvalidBucketName, InvalidPart, InvalidPartOrder, InvalidRange, KeyTooLongError,
    MetadataTooLarge, PermanentRedirect, AuthorizationHeaderMalformed, BucketAlreadyExists,
    BatchEntryIdsNotDistinct, BatchRequestTooLong, EmptyBatchRequest, InvalidMessageContents,
    TooManyEntriesInBatchRequest, ReceiptHandleIsInvalid, TooManyTagsException,
    RequestTooLargeException, RequestTimeTooSkewed, RequestExpired]
  missing: ["*NotFound", "*NotFoundException", "*NotFoundFault", NoSuch*, QueueDoesNotExist]
  conflict: [ConditionalCheckFailedException, TransactionCanceledException, ConflictException,
    TransactionConflictException, ConditionalRequestConflict, ResourceConflictException,
    ConcurrentModification*, PreconditionFailed*, DuplicateItemException, "*AlreadyExists",
    "*AlreadyExistsException", "*ExistsException", "*.Duplicate", "*InUse", "*InUseException",
    BucketAlreadyOwnedByYou, BucketNotEmpty, InvalidBucketState, InvalidObjectState,
    InvalidStateException, IncorrectState, IncorrectInstanceState, DependencyViolation,
    OperationAborted, RestoreAlreadyInProgress, QueueNameExists, PurgeQueueInProgress]
  # An earlier request ran under this token.
  inspect: [IdempotentParameterMismatch*, IdempotencyParameterMismatch]
  credentials: [ExpiredToken, ExpiredTokenException, InvalidToken, InvalidTokenException,
    TokenRefreshRequired, InvalidAccessKeyId, InvalidClientTokenId, UnrecognizedClientException,
    SignatureDoesNotMatch, InvalidSignatureException, IncompleteSignature*, InvalidSecurity,
    MissingAuthenticationToken*, AuthFailure, NotAuthorizedException, UnauthorizedException]
  permission: ["*AccessDenied", "*AccessDeniedException", ForbiddenException, AuthorizationError,
    UnauthorizedOperation, OperationNotPermittedException, AllAccessDisabled, "*OptInRequired",
    NotSignedUp, KmsDisabled, KMSDisabledException]
  money: [ServiceQuotaExceededException, ServiceLimitExceededException, LimitExceeded,
    ResourceLimitExceededException, ItemCollectionSizeLimitExceededException, "*QuotaExceeded",
    InstanceLimitExceeded, VcpuLimitExceeded, TooManyBuckets, AccountProblem]
  policy: [AccountSuspendedException, SendingPausedException, AccountSendingPausedException,
    MessageRejected, OptedOut]
  wait: [Throttling, ThrottlingException, Throttled, ThrottledException, RequestThrottled,
    RequestThrottledException, EC2ThrottledException, KmsThrottled, KMSThrottling,
    TooManyRequestsException, ProvisionedThroughputExceededException, RequestLimitExceeded,
    BandwidthLimitExceeded, LimitExceededException, SlowDown, PriorRequestNotComplete,
    TransactionInProgressException, RequestTimeout, RequestTimeoutException,
    QueueDeletedRecently, ResourceNotReadyException, RetryableConflictException]
  unavailable: [InsufficientInstanceCapacity]
  uncertain: [InternalError, InternalFailure*, InternalServer*, InternalService*,
    InternalException, InternalErrorException, ServiceException, ServiceFailureException,
    BadGatewayException]
  timeout: [GatewayTimeoutException]
  ok: [DryRunOperation, DryRunOperationException]
  by_status: [ServiceUnavailable, ServiceUnavailableException]
