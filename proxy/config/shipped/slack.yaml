source:
  - Slack's method reference, as kept in slack-ruby/slack-api-ref and in slack_kit 1.0.0-alpha.0
  - slack-ruby/slack-ruby-client, lib/slack/web/api/errors.rb
  - slackapi/python-slack-sdk, slack_sdk/web/client.py
hosts: [slack.com, "*.slack.com", slack-gov.com]
# The Web API takes any method over GET or POST, so its name decides.
rpc: "{method} /api/*"
reads: ["{method} /api/{family}.list", "{method} /api/{family}.info",
  "{method} /api/{family}.history", "{method} /api/{family}.replies",
  "{method} /api/{family}.members", "{method} /api/{family}.get", "{method} /api/{family}.lookup",
  "{method} /api/{family}.search", "{method} /api/{family}.test", "{method} /api/{family}.validate",
  "{method} /api/{family}.getPermalink", "{method} /api/{family}.getPresence",
  "{method} /api/{family}.lookupByEmail", "{method} /api/{family}.teamInfo",
  "{method} /api/{family}.listConnectInvites", "{method} /api/{family}.getContent",
  "{method} /api/{family}.getCanvas", "{method} /api/{family}.listViews",
  "{method} /api/{family}.getFile", "{method} /api/{family}.getItem",
  "{method} /api/{family}.getEntities", "{method} /api/{family}.getTeams",
  "{method} /api/{family}.getConversationPrefs", "{method} /api/{family}.getCustomRetention",
  "{method} /api/{family}.getExpiration", "{method} /api/{family}.getSettings",
  "{method} /api/{family}.listGroups", "{method} /api/{family}.listChannels",
  "{method} /api/{family}.listAssignments",
  "{method} /api/{family}.listOriginalConnectedChannelInfo", "{method} /api/search.{what}",
  "{method} /api/users.conversations", "{method} /api/users.identity",
  "{method} /api/team.accessLogs", "{method} /api/team.billableInfo",
  "{method} /api/team.integrationLogs", "{method} /api/assistant.search.context",
  "{method} /api/openid.connect.userInfo", "{method} /api/migration.exchange",
  "{method} /api/apps.manifest.export", "{method} /api/admin.usergroups.fetch",
  "{method} /api/admin.analytics.{what}.activity", "{method} /api/admin.analytics.{what}.metadata",
  "GET /api/v2.0.0/{status}"]
failed_when: {$.ok: false}
code: $.error
message: ["$.response_metadata.messages[0]", $.error]
operation_id: header.x-slack-req-id
codes:
  repair: [no_text, msg_too_long, too_many_attachments, invalid_arguments, invalid_arg_name,
    invalid_array_arg, invalid_blocks, invalid_blocks_format, invalid_attachments,
    invalid_charset, invalid_form_data, invalid_json, json_not_object, invalid_post_type,
    missing_post_type, invalid_cursor, invalid_limit, invalid_name*, invalid_ts_*, invalid_time,
    invalid_types, invalid_metadata_*, bad_timestamp, time_in_past, time_too_far, no_channel,
    no_user, no_item_specified, missing_query, cant_invite_self, cant_kick_self, unknown_method,
    method_deprecated, deprecated_endpoint, method_not_supported_for_channel_type,
    as_user_not_supported, attachment_payload_limit_exceeded, too_long, not_in_channel,
    user_not_in_channel, cannot_reply_to_message, markdown_text_conflict, msg_blocks_too_long]
  missing: [not_found, "*_not_found", file_deleted]
  conflict: [already_*, name_taken, is_archived, not_archived, channel_not_archived, no_reaction,
    no_pin, not_pinned, not_starred, hash_conflict, action_already_in_progress]
  credentials: [not_authed, invalid_auth, token_revoked, token_expired, account_inactive,
    not_allowed_token_type, two_factor_setup_required, invalid_refresh_token, invalid_client_id,
    bad_client_secret, invalid_token]
  permission: [missing_scope, no_permission, access_denied, team_access_not_granted,
    not_an_admin, not_authorized, admin_unauthorized, cant_update_message, cant_delete_message,
    cant_delete_file, user_is_restricted, user_is_ultra_restricted, user_is_bot, not_admin,
    user_must_be_admin, permission_denied, messages_tab_disabled]
  money: [paid_only, paid_teams_only, message_limit_exceeded, storage_limit_reached, not_paid,
    plan_upgrade_required, free_team_not_allowed, free_teams_cannot_*, team_quota_exceeded]
  policy: [restricted_action*, ekm_access_denied, accesslimited, enterprise_is_restricted,
    edit_window_closed, compliance_exports_prevent_deletion, cant_archive_general,
    cant_kick_from_general, cant_leave_general, posting_to_general_channel_denied,
    blocked_file_type, file_uploads_disabled, feature_not_enabled, posting_to_channel_denied,
    slack_connect_*_blocked, slack_connect_blocked_file_type, malware_detected]
  # Slack's request_timeout means that the body never arrived whole.
  wait: [ratelimited, rate_limited, request_timeout]
  unavailable: [service_unavailable, team_added_to_org, org_login_required]
  # Slack warns of both that part of the operation may have succeeded.
  uncertain: [fatal_error, internal_error]
