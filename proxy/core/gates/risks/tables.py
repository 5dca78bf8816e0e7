"""Risky subcommands, by program.

A pattern is RE2 over the start of the arguments. Options may stand before any word, `... ` is any
words, line breaks are ignored, and an empty pattern is every use of the program. A NUL is text that
the shell fills in, as in `docker rm $(docker ps -q)`.
"""

from proxy.core.effects.vocabulary import wordset

_SCRIPTS = "npm pnpm yarn bun"
_TASKS = "make just task"
TASK_RUNNERS = wordset(f"{_SCRIPTS} {_TASKS}")

# A project's own scripts are known by their names: `deploy`, `deploy:prod`, `db-migrate`.
_STAGE = r"(?:[:_-](?:prod|production|staging|stage|live|dev|all|latest|up|down|run|deploy))?"
_RUN = r"(?:workspace \S+ )?(?:run |run-script )?"
_DB_TASK = (
    rf"(?:(?:db[:_-])?migrate|migration:(?:run|revert)|db[:_-](?:push|reset|drop|seed)){_STAGE}"
)

_DISCARD = {
    "git": """
        reset --(?:hard|merge)|reset ... --hard|clean|stash (?:drop|clear)|filter-branch|
        filter-repo|reflog (?:expire|delete)|prune|gc --prune=(?:now|all)|update-ref|
        worktree remove ... (?:-f|--force)|submodule deinit ... (?:-f|--force)|
        submodule foreach ... \\S*(?:--hard|clean)\\S*|read-tree --reset
    """,
    "git-filter-repo bfg": "",
    "jj": "abandon|restore$|op(?:eration)? (?:abandon|restore)",
    "hg sl": """
        purge|strip|prune|rollback|revert ... (?:--all|-a|\\.)|
        (?:update|up|checkout|goto) ... (?:-C|--clean)
    """,
    "svn": "revert ... (?:-R|--recursive)",
    "dd": r"... of=/dev/(?:sd|nvme|disk|vd|xvd)\S*",
    "mkfs mkfs.ext4 mkfs.xfs wipefs": "",
    "crontab": "-r",
}

_PUBLISH = {
    "git": "push|send-email|(?:subtree|lfs) push|svn dcommit",
    "jj": "git push",
    "hg sl": "push",
    "svn": "commit|ci",
    "gh glab": """
        (?:pr|mr) (?:create|merge|close|review|approve|comment)|
        issue (?:create|close|delete|comment|transfer)|gist (?:create|delete)|
        release (?:create|delete|delete-asset|upload|edit)|
        repo (?:create|delete|archive|rename|edit|sync)
    """,
    _SCRIPTS: rf"""
        {_RUN}(?:npm )?(?:publish|release){_STAGE}|unpublish|deprecate|
        (?:dist-tag|owner) (?:add|rm)|workspaces foreach ... publish
    """,
    _TASKS: f"... (?:publish|release){_STAGE}",
    "uv poetry flit hatch pdm rye lerna changeset jsr vsce ovsx maturin wasm-pack": "publish",
    "twine anaconda hf huggingface-cli conan": "upload",
    "setup.py cabal stack": "... upload",
    "cargo": "publish|yank|release ... (?:-x|--execute)",
    "gem": "push|yank",
    "rake": "release",
    "mix": r"hex\.publish",
    "dart flutter": "pub publish",
    "pod": "trunk push",
    "dotnet nuget": "(?:nuget )?(?:push|delete)",
    "mvn mvnw": "... (?:deploy|deploy:deploy-file|release:perform)",
    "gradle gradlew sbt": r"""
        ... (?:\S*:)?publish(?:Plugins|Signed|ToSonatype|\w*Repository|ToMavenCentral)?
    """,
    "docker podman buildah nerdctl docker-compose": """
        (?:image |manifest |compose )?push|(?:buildx|build) ... --push
    """,
    "fastlane": "... (?:release|beta|deploy|deliver|pilot|supply)",
    "nx": "release",
    "deno melos expo cargo-workspaces": "publish",
    "npm-publish release.sh publish.sh": "",
    "helm oras crane": "push",
    "skopeo": "copy|delete",
    "goreleaser": "release",
    "semantic-release release-it np gh-pages": "",
    "mkdocs": "gh-deploy",
}

_DATABASE = {
    "dropdb dropuser pg_restore mongorestore mongoimport mysqlimport": "",
    "mysqladmin": "... (?:drop|shutdown)",
    "alembic": "upgrade|downgrade|stamp|revision|merge",
    "flask": "db (?:upgrade|downgrade|stamp|migrate|revision)",
    "manage.py django-admin django": """
        migrate|makemigrations|squashmigrations|flush|loaddata|reset_db|
        shell ... \\S*\\.(?:delete|update)\\(\\S*
    """,
    "rails rake": r"""
        ... db:(?:migrate(?::(?:up|down|redo|reset))?|rollback|drop\S*|reset|setup|seed\S*|purge|
        prepare|schema:load|truncate_all)|(?:g|generate|d|destroy) migration|
        runner \S*\.(?:delete|destroy|update)_all\S*
    """,
    "artisan": "migrate(?::(?:fresh|refresh|reset|rollback))?|db:(?:wipe|seed)|make:migration",
    "console": "doctrine:(?:migrations:migrate|database:drop|schema:(?:update|drop)|fixtures:load)",
    "prisma": "db (?:push|execute|seed)|migrate (?:dev|deploy|reset|resolve)",
    "drizzle-kit": r"(?:push|migrate|drop|generate)\S*",
    "knex": "migrate:(?:latest|up|down|rollback|make)|seed:run",
    "sequelize sequelize-cli": r"db:(?:migrate(?::undo\S*)?|drop|seed\S*)|migration:generate",
    "typeorm typeorm-ts-node-commonjs mikro-orm": """
        migration:(?:run|revert|up|down|fresh|generate|create)|schema:(?:sync|drop)
    """,
    "flyway": "migrate|clean|undo|repair|baseline",
    "mvn mvnw gradle gradlew": """
        ... (?:flyway:?(?:[mM]igrate|[cC]lean)|liquibase:(?:update|rollback))
    """,
    "etcdctl": "put|del",
    "influx": "... delete|write",
    "kafka-topics kafka-topics.sh": "... --(?:delete|alter)",
    "rabbitmqctl": r"(?:delete|purge)_\w+|reset",
    "pscale neonctl": "... (?:delete|deploy|reset|restore)",
    "liquibase": "update|update-count|rollback|rollback-count|drop-all|dropAll",
    "goose dbmate migrate node-pg-migrate db-migrate migrate-mongo sql-migrate": """
        ... (?:up|up-to|down|down-to|drop|redo|reset|rollback|migrate|force)
    """,
    "sqitch": "deploy|revert|rebase",
    "yoyo aerich": "apply|rollback|upgrade|downgrade",
    "atlas": "(?:migrate|schema) (?:apply|clean|down)",
    "diesel sqlx": "(?:migration|migrate) (?:run|revert|redo)|database (?:reset|drop)",
    "cargo": "sqlx (?:migrate (?:run|revert)|database (?:reset|drop))",
    "dotnet": "ef (?:database (?:update|drop)|migrations (?:add|remove))",
    "mix": r"ecto\.(?:migrate|rollback|drop|reset|gen\.migration)",
    "supabase": "db (?:push|reset)|migration (?:up|down|repair|new)",
    "hasura": "(?:migrate|metadata) apply",
    "dbt": "run|build|seed|snapshot",
    "bq": "rm|load|update|cp",
    _SCRIPTS: _RUN + _DB_TASK,
    _TASKS: f"... {_DB_TASK}",
}

_INFRASTRUCTURE = {
    "terraform tofu terragrunt": """
        (?:run-all |run )?(?:apply|destroy)|import|taint|untaint|force-unlock|
        state (?:rm|mv|push|replace-provider)|workspace delete
    """,
    "pulumi": "up|update|destroy|down|import|stack rm|state delete",
    "cdk aws-cdk cdktf sam serverless sls sst copilot eb amplify azd": """
        deploy|destroy|delete|remove|bootstrap|rollback|terminate|sync|push|publish|up|down
    """,
    "kubectl oc k": """
        apply|create|delete|replace|patch|edit|scale|autoscale|drain|cordon|uncordon|taint|label|
        annotate|expose|set|run|rollout (?:restart|undo|pause|resume)
    """,
    "helm": "install|upgrade|uninstall|delete|rollback",
    "helmfile": "apply|sync|destroy|delete",
    "argocd": "app (?:sync|create|delete|rollback|set)",
    "flux": "bootstrap|reconcile|suspend|resume|delete|uninstall",
    "skaffold": "run|deploy|delete",
    "nomad": "(?:job )?(?:run|stop)",
    "vault consul": "(?:kv )?(?:put|write|delete|destroy|patch)",
    "ansible-playbook": "",
    "docker podman docker-compose": """
        (?:compose )?down ... (?:-v|--volumes)|volume (?:rm|remove|prune)|system prune|
        (?:rm|kill) \\x00|stack (?:deploy|rm)|service (?:create|update|rm|scale)
    """,
    "vercel": r"deploy|promote|rollback|remove|rm|--prod|(?:env|domains|dns|alias) (?:add|rm|set)",
    "netlify": "deploy|env:(?:set|unset)|sites:delete",
    "firebase": r"deploy|\S+:(?:delete|remove|set|disable)",
    "wrangler": """
        ... (?:deploy|publish|delete|rollback|put)|d1 (?:execute|migrations apply) ... --remote
    """,
    "fly flyctl": "launch|... (?:deploy|destroy|restart|set|unset)|scale (?:count|vm|memory)",
    "heroku": r"""
        \S+:(?:set|unset|destroy|reset|scale|restart|rollback|release|promote|restore|on)|
        restart|rollback
    """,
    "kind k3d minikube": "(?:cluster )?delete",
    "istioctl velero": "install|uninstall|(?:restore|backup) (?:create|delete)",
    "railway": "up|down|redeploy|delete",
    "supabase": "functions (?:deploy|delete)|secrets (?:set|unset)|projects delete",
    "kamal cap dep": "... (?:deploy|redeploy|rollback)",
    "eas": "submit|update",
    "gh glab": "(?:secret|variable) (?:set|delete|remove)|workflow (?:run|disable|enable)",
    "systemctl": "stop|restart|disable|mask|reboot|poweroff",
    "reboot shutdown poweroff": "",
    "deploy deploy.sh deploy.py": "",
    _SCRIPTS: f"{_RUN}deploy{_STAGE}",
    _TASKS: f"... deploy{_STAGE}",
}

SUBCOMMANDS = {
    "discard": _DISCARD,
    "publish": _PUBLISH,
    "database": _DATABASE,
    "infrastructure": _INFRASTRUCTURE,
}

# Beside `--help` and `--dry-run`.
DRY_RUNS = {
    "git gh kubectl helm terraform tofu npm pnpm yarn cargo uv twine alembic prisma": "-h",
    "make": "-n --just-print",
    "just task": "-n --dry",
    "manage.py django-admin django": "--plan --check -h",
    "alembic flask": "--sql -h",
    "artisan": "--pretend",
    "ansible-playbook": "--check -C --syntax-check --list-tasks --list-hosts --list-tags --version",
    "aws": "help --generate-cli-skeleton",
    "az": "--what-if -h",
    "gsutil": "help",
    "pulumi": "--preview-only",
    "goreleaser": "--snapshot",
    "pg_restore": "-l --list -f --version",
    "psql": "-l --list -V --version",
    "mysql mariadb mongosh mongo redis-cli semantic-release release-it np": "--version -V",
    "git-filter-repo": "--analyze",
    "hg sl": "--print",
}
