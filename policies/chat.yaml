# Mayday policy for an agent that talks to customers: nobody is ever left waiting on a reviewer.
# After an edit: mayday check FILE
defaults:
  user_visible: true
  budgets:
    # Add `usd: 2` to limit dollars too. A model without a known price then needs `prices:`.
    run: {tokens: 500_000, tool_calls: 50}
  paused:
    on_blocked: message # the turn ends at once, with the sentence below
    message: I have asked a person to look at this, and they will follow up with you.
    gates_stop: call # only the gated call waits, and the conversation goes on
  triggers: # `nudge` tells the model that it is stuck, and pauses only if it stays so
    same_error: {action: nudge}
    tool_failures: {action: nudge}
    mixed_errors: {action: nudge}
    tool_hopping: {action: nudge}
    loop: {action: nudge}
    no_progress: {action: nudge}
    repetition: {action: nudge}
    user_frustration: {action: pause, repeats: 3} # two corrections, or a fourth time of asking
  # require_approval:
  #   - {tool: "refund_*", when: {amount: {gt: 100}}, reason: Large refund, route: billing}
