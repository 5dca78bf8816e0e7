source:
  - botocore 1.45.8, the service model under data/bedrock-runtime/
extends: aws
hosts: ["bedrock-runtime*.amazonaws.com"]
reads: [POST */count-tokens]
failed_when: {$.__type: "*"}
rules:
  - when: {status: 200, $.stopReason: [guardrail_intervened, content_filtered]}
    route: policy
    why: A guardrail or a content filter stopped the reply.
  - when:
      status: 200
      $.stopReason: [max_tokens, model_context_window_exceeded, malformed_model_output,
        malformed_tool_use]
    route: repair
    why: Generation stopped before it had a usable reply.
codes:
  wait: [ModelNotReadyException]
  unavailable: [ServiceUnavailableException]
  uncertain: [ModelErrorException, ModelStreamErrorException]
  timeout: [ModelTimeoutException]
