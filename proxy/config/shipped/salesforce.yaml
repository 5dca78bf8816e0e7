source:
  - https://developer.salesforce.com/docs/atlas.en-us.api_rest.meta/api_rest/errorcodes.htm
  - The StatusCode list of Salesforce's SOAP API
hosts: ["*.salesforce.com", "*.force.com"]
reads: ["POST /services/data/{version}/parameterizedSearch",
  "POST /services/data/{version}/parameterizedSearch/"]
# These run Apex or end a session, over GET.
writes: ["GET */tooling/executeAnonymous", "GET */tooling/runTestsAsynchronous",
  "GET */tooling/runTestsSynchronous", "GET /services/oauth2/revoke"]
failed_when: {effect: write, $.success: false}
code:
  - $[*].errorCode
  - $.errors[*].statusCode
  - $.results[*].errors[*].statusCode
  - $.error
message: ["$[0].message"]
fields: ["$[*].fields[*]", "$[*].errors[*].fields[*]", "$.results[*].errors[*].fields[*]"]
batches:
  - when: [POST */composite/sobjects, PATCH */composite/sobjects*, DELETE */composite/sobjects]
    failed: $[?@.success == false]
    completed: $[?@.success == true]
    code: $.errors[*].statusCode
  - when: POST */actions/*
    failed: $[?@.isSuccess == false]
  - when: POST */composite
    failed: $.compositeResponse[?@.httpStatusCode >= 400]
    completed: $.compositeResponse[?@.httpStatusCode < 400].referenceId
    code: ["$.body[*].errorCode", $.httpStatusCode]
  - when: POST */composite/batch
    failed: $.results[?@.statusCode >= 400]
    completed: $.results[?@.statusCode < 400]
    code: ["$.result[*].errorCode", $.statusCode]
  - when: POST */composite/graph
    failed: $.graphs[?@.isSuccessful == false]
    completed: $.graphs[?@.isSuccessful == true].graphId
rules:
  - when: {status: 200, request: "* */jobs/ingest/*", $.state: [Failed, Aborted]}
    route: inspect
    why: The bulk job stopped, and the records it had processed stay.
  - when: {status: 200, request: "* */jobs/ingest/*", "$[?$.numberRecordsFailed > 0]": "*"}
    route: inspect
    why: Some records of the bulk job failed, and the rest were stored.
codes:
  repair: [REQUIRED_FIELD_MISSING, MISSING_ARGUMENT, MALFORMED_*, JSON_PARSER_ERROR,
    INVALID_FIELD*, INVALID_TYPE*, INVALID_ID_FIELD, INVALID_EMAIL_ADDRESS, INVALID_OPERATOR,
    INVALID_CROSS_REFERENCE_*, INVALID_OR_NULL_FOR_RESTRICTED_PICKLIST, INVALID_QUERY_*,
    INVALID_ARGUMENT_TYPE, INVALID_BATCH_OPERATION, INVALID_CURRENCY_ISO, INVALID_STATUS,
    FIELD_CUSTOM_VALIDATION_EXCEPTION, FIELD_FILTER_VALIDATION_EXCEPTION,
    FIELD_INTEGRITY_EXCEPTION, STRING_TOO_LONG, NUMBER_OUTSIDE_VALID_RANGE, CIRCULAR_DEPENDENCY,
    INACTIVE_OWNER_OR_USER, MIXED_DML_OPERATION, DELETE_OPERATION_TOO_LARGE, QUERY_TOO_COMPLICATED,
    QUERY_TIMEOUT, OPERATION_TOO_LARGE, METHOD_NOT_ALLOWED, MAXIMUM_SIZE_OF_*,
    ALL_OR_NONE_OPERATION_ROLLED_BACK, PROCESSING_HALTED]
  missing: [NOT_FOUND]
  conflict: [DUPLICATE_*, DUPLICATES_DETECTED, ENTITY_IS_DELETED, ENTITY_IS_ARCHIVED,
    ENTITY_FAILED_IFLASTMODIFIED_ON_UPDATE, ALREADY_IN_PROCESS, DEPENDENCY_EXISTS, DELETE_FAILED,
    CANNOT_UPDATE_CONVERTED_LEAD, RECORD_IN_USE_BY_WORKFLOW]
  credentials: [INVALID_SESSION_ID, INVALID_AUTH_HEADER, INVALID_LOGIN, invalid_grant,
    invalid_client, invalid_client_id, inactive_user, inactive_org]
  permission: [INSUFFICIENT_ACCESS*, API_DISABLED_FOR_ORG, API_CURRENTLY_DISABLED,
    FUNCTIONALITY_NOT_ENABLED, REQUIRED_FEATURE_MISSING, NO_*_PERMISSION, TRANSFER_REQUIRES_READ,
    INVALID_READ_ONLY_USER_DML, PORTAL_NO_ACCESS, CANNOT_MODIFY_MANAGED_OBJECT,
    CANNOT_DELETE_MANAGED_OBJECT]
  # REQUEST_LIMIT_EXCEEDED is the organisation's allowance for 24 hours.
  money: [REQUEST_LIMIT_EXCEEDED, STORAGE_LIMIT_EXCEEDED, LICENSE_LIMIT_EXCEEDED,
    PACKAGE_LICENSE_REQUIRED, SINGLE_EMAIL_LIMIT_EXCEEDED, MASS_MAIL_LIMIT_EXCEEDED]
  # A record is locked while a person's approval is awaited.
  policy: [ENTITY_IS_LOCKED, OPTED_OUT_OF_MASS_MAIL, UNVERIFIED_SENDER_ADDRESS]
  wait: [UNABLE_TO_LOCK_ROW, TOO_MANY_APEX_REQUESTS, TERRITORY_REALIGN_IN_PROGRESS]
  unavailable: [SERVER_UNAVAILABLE]
  uncertain: [UNKNOWN_EXCEPTION]
  timeout: [REQUEST_RUNNING_TOO_LONG]
  by_status: [CANNOT_INSERT_UPDATE_ACTIVATE_ENTITY]
