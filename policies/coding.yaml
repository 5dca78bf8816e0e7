# Mayday policy for a coding agent: a risky call waits for you, and then the same run carries on.
# After an edit: mayday check FILE
defaults:
  budgets:
    # Add `usd: 20` to limit dollars too. A model without a known price then needs `prices:`.
    run: {tokens: 50_000_000, tool_calls: 1000} # each turn's history counts, cached or not
  paused:
    on_blocked: hold # to the agent, a slow model
    hold_seconds: 1800
    final_answer: allow # a paused agent can still tell you where it got to
  triggers: # `nudge` tells the model that it is stuck, and pauses only if it stays so
    same_error: {action: nudge}
    tool_failures: {action: nudge}
    mixed_errors: {action: nudge}
    tool_hopping: {action: nudge}
    loop: {action: nudge}
    no_progress: {action: nudge}
    repetition: {action: nudge}
    unfinished: {action: nudge} # an answer while tests fail or tasks are open goes back once
  require_approval:
    # Each `risk` covers the common tools of its kind. Dry runs and --help pass.
    # To let something through, add for example `except: {command: gh pr create}` to its rule.
    - risk: discard # git reset --hard, git checkout ., git stash drop, rm -rf src
      reason: Discards uncommitted work or history
    - risk: publish # git push, gh pr merge, npm publish, docker push
      reason: Publishes commits or a release
    - risk: database # alembic upgrade, prisma db push, psql -c "DROP …"
      reason: Changes a database or its schema
    - risk: infrastructure # terraform apply, kubectl delete, aws s3 rm, fly deploy
      reason: Changes a live system
    - path: ["**/migrations/**", "**/alembic/versions/**", "**/db/{migrate,migration,changelog}/**"]
      except:
        - path: "**/{test,tests,docs}/**/migrations/**"
        - path: "**/django/db/migrations/**" # the framework's own source
        - path: "**/migrations/{__init__.py,__pycache__}"
        - command: mkdir
      reason: Schema change
    - path:
        - "**/.github/{workflows,actions}/**"
        - "**/{.circleci,.buildkite}/**"
        - "**/{.gitlab-ci,.travis,azure-pipelines,bitbucket-pipelines}.yml"
        - "**/Jenkinsfile"
      reason: CI change
    - path:
        - "**/{.env,.env.*,.envrc,.netrc,.pypirc,credentials.json,secrets.{json,toml,yaml,yml}}"
        - "**/{.ssh,.aws,.kube}/**"
        - "**/*.{pem,key}"
      except:
        - path: "**/.env.{example,sample,template,dist}"
        - path: "**/{test,tests}/**/*.{pem,key}"
      reason: Secrets file
