source:
  - https://elastic.co/docs/troubleshoot/elasticsearch/rejected-requests
  - elasticsearch 9.6.2 for Python, exceptions.py and the by-query docstrings
  - elastic/elasticsearch, ElasticsearchException.java and TransportMasterNodeAction.java
hosts: ["*.found.io", "*.elastic-cloud.com", "*.cloud.es.io", "*.elastic.cloud",
  "*.es.amazonaws.com"]
reads: [POST /_search, POST /_search/scroll, POST /_msearch, POST /_mget, POST /_count,
  POST /_field_caps, POST /_analyze, POST /_sql, POST /_query, "POST /{index}/_search",
  "POST /{index}/_msearch", "POST /{index}/_mget", "POST /{index}/_count",
  "POST /{index}/_field_caps", "POST /{index}/_analyze", "POST /{index}/_validate/query",
  "POST /{index}/_explain/{id}", "POST /{index}/_eql/search"]
# What these store may be named `_search`.
writes: ["POST /_scripts/{name}", "POST /_template/{name}", "POST /_index_template/{name}",
  "POST /_component_template/{name}", "POST /_snapshot/{name}"]
code: ["$.error.root_cause[*].type", $.error.type]
message: [$.error.reason]
operation_id: $.task
rules:
  - {when: {status: 404, request: HEAD *}, route: ok, why: A HEAD answers "no" with a 404.}
  - when: {status: 404, effect: read, $.found: false}
    route: ok
    why: The answer is that there is no such document.
  - when: {request: &jobs [POST *_by_query, POST /_reindex], $.failures: "*"}
    route: inspect
    why: The job stopped at a failure, and what it had changed stays changed.
  - when: {request: *jobs, status: 200, $.task: "*"}
    route: pending
  - when: {request: *jobs, "$[?$.version_conflicts > 0]": "*"}
    route: inspect
    why: The job passed over documents that had changed meanwhile.
  - when: {status: 2xx, $.timed_out: true}
    route: inspect
    why: Time ran out, so the result is partial.
  - when: {status: 2xx, effect: read, "$._shards[?$._shards.failed > 0]": "*"}
    route: inspect
    why: Some shards failed, so the result is partial.
  - when: {status: 2xx, effect: write, $.acknowledged: false}
    route: pending
  # The flag stands before the items, so it is there even in a reply too long to read whole.
  - {when: {status: 200, request: "* */_bulk", $.errors: false}, route: ok, why: No action failed.}
  - {when: {status: 503, code: cluster_block_exception}, route: unavailable}
  - when: {status: 429, code: circuit_breaking_exception, $.error.durability: PERMANENT}
    route: decide
    why: A circuit breaker tripped, and will not reset by itself.
  # A job works in batches and rolls none back, so these can strike after it has written.
  - when: {request: *jobs, code: [es_rejected_execution_exception, circuit_breaking_exception,
      no_shard_available_action_exception, search_context_missing_exception]}
    route: inspect
    why: The job was cut short, and what it had changed stays changed.
batches:
  - when: "* */_bulk"
    failed: $.items[*][?@.error]
    completed: $.items[*][?!@.error]._id
    code: [$.error.type, $.status]
  - when: ["* */_msearch", "* */_mget"]
    failed: $['responses', 'docs'][?@.error]
codes:
  repair: [parsing_exception, parse_exception, x_content_parse_exception, json_parse_exception,
    mapper_parsing_exception, document_parsing_exception, strict_dynamic_mapping_exception,
    illegal_argument_exception, action_request_validation_exception, query_shard_exception,
    invalid_index_name_exception, script_exception, too_many_buckets_exception,
    verification_exception, search_context_missing_exception]
  missing: [index_not_found_exception, document_missing_exception, resource_not_found_exception]
  conflict: [version_conflict_engine_exception, resource_already_exists_exception,
    index_closed_exception, snapshot_in_progress_exception]
  # A full disk blocks writes with a 429, which no wait lifts.
  policy: [cluster_block_exception]
  wait: [es_rejected_execution_exception, circuit_breaking_exception]
  unavailable: [no_shard_available_action_exception]
  # A node also reports no master when it lost the one that it had passed the write to.
  uncertain: [unavailable_shards_exception, node_not_connected_exception,
    master_not_discovered_exception, failed_to_commit_cluster_state_exception]
  timeout: [process_cluster_event_timeout_exception, receive_timeout_transport_exception]
  by_status: [security_exception, search_phase_execution_exception]
