source:
  - oauthlib 4.0.1, its errors for RFC 6749, RFC 8628 and OpenID Connect
hosts: [oauth2.googleapis.com, accounts.google.com, login.microsoftonline.com,
  auth.atlassian.com, "*.auth0.com"]
reads: [POST */introspect]
writes: [GET */revoke, GET */logout]
# Some token endpoints answer an error with a 200.
failed_when: {request: [POST *token, POST */device*], $.error: "*"}
code: $.error
message: $.error_description
retry_after: $.interval
codes:
  repair: [invalid_request, invalid_scope, invalid_target, unsupported_grant_type,
    unsupported_response_type, unsupported_token_type, invalid_request_uri, invalid_request_object,
    request_not_supported, request_uri_not_supported, use_dpop_nonce, invalid_dpop_proof]
  credentials: [invalid_client, invalid_grant, invalid_token, expired_token, login_required,
    interaction_required, account_selection_required, insufficient_user_authentication]
  permission: [access_denied, unauthorized_client, insufficient_scope, consent_required]
  wait: [authorization_pending, slow_down]
  unavailable: [temporarily_unavailable]
  uncertain: [server_error]
