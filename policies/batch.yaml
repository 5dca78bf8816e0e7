# Mayday policy for unattended jobs: one bad item is refused and recorded, and the rest go on.
# After an edit: mayday check FILE
defaults:
  budgets:
    # Add `usd: 50` to limit dollars too. A model without a known price then needs `prices:`.
    run: {tokens: 20_000_000, tool_calls: 10_000}
  paused:
    on_blocked: error # nobody is there to wait for
  triggers: # `nudge` tells the model that it is stuck; `block` refuses that call alone
    same_error: {action: nudge, then: block}
    tool_failures: {action: nudge, then: block}
    mixed_errors: {action: nudge, then: block}
    tool_hopping: {action: nudge, then: block}
    loop: {action: nudge, then: block}
    no_progress: {action: nudge, then: block}
    repetition: {action: nudge} # there is no call to block, so a second time pauses
    changed_target: {action: block}
    scope_creep: {action: block}
    read_only_write: {action: block}
    other_tenant: {action: block}
    decide: {action: block}
    outcome_unknown: {action: block}
    budget_warning: {action: notify} # the run stops only when its budget is spent
  # require_approval: # a gate takes `action: block` too
  #   - {tool: "delete_*", action: block, reason: Batch jobs don't delete}
