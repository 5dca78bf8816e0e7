"""General English for what tools do. No word here belongs to one server."""


def wordset(words: str) -> frozenset[str]:
    return frozenset(words.split())


# These mean a read after a prefix too: `slack_get_user`, `projects_list`.
PLAIN_READS = wordset("get list read search find fetch describe lookup retrieve show")

READ_VERBS = PLAIN_READS | wordset("""
    query view look inspect count browse explain compare diff analyze analyse summarize summarise
    calculate compute estimate validate check preview peek grep glob ls cat tail head stat exists
    whoami think enumerate discover explore examine detect identify locate recall recommend
    suggest display geocode ping can is has
""")

# Verbs that mean a change wherever they stand in a name.
WRITE_VERBS = wordset("""
    create delete del remove rm add edit modify insert upsert send submit cancel destroy erase
    purge wipe truncate write save rename replace append prepend publish approve reject revoke
    enable disable activate install terminate kill restart reboot reset restore revert rollback
    rotate renew assign subscribe attach detach dismiss acknowledge ack manage execute exec
    evaluate eval apply put move clear toggle mutate overwrite withdraw pay buy sell provision
    register notify invoke consume dequeue enqueue pop acquire allocate reserve increment
    decrement update upload set generate reorder reindex rebuild rerun refresh flush prune drop
    redeem mint escalate configure suspend promote demote abort discard alter initialize shutdown
""")

# Verbs of action that are also things to read: `merge_branch`, but `get_merge_status`.
ACTIONS = wordset("""
    run post push merge deploy trigger start stop pause resume retry open close lock block ban
    mute archive star pin link fork clone copy duplicate import export download sync book charge
    refund transfer purchase invite share grant reply mark flag like follow vote patch change
    store click press type fill select drag hover navigate scroll upgrade migrate scale checkout
    init make new resolve complete finish confirm accept decline sign login logout connect
    disconnect join leave switch use handle process perform do fix exchange return place forward
    dispatch launch spawn convert claim swap trade assume load verify wait sort shuffle play
    hide trash empty end capture cast take give turn adjust mount ingest enroll void
""")

# Verbs that are more often things: `commit_changes`, but `commit_list` and `git_log`.
NOUN_VERBS = wordset("""
    issue order commit pull request label tag comment message email release build log report
    record review schedule text call index bookmark draft alert
""")

# Nouns that make a verbless name a question: `git_status`, `account_balance`.
READ_NOUNS = wordset("""
    status info information details detail summary history stats statistics metrics logs schema
    tree overview metadata usage health help docs documentation forecast weather balance
""")

# Verbs that open the description of a read, beside `READ_VERBS`.
READ_DESCRIPTIONS = wordset("return provide tell see determine")

# Says "do it" without saying what: the name decides.
RUN_VERBS = wordset("run execute exec perform do use")

# `get_new_token` may create a credential, not look one up.
NEWNESS_WORDS = wordset("new fresh temporary")
CREDENTIALS = wordset("token tokens key password credential credentials session lock lease otp")

CONJUNCTIONS = wordset("and or then")
