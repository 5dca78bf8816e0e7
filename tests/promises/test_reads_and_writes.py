"""A paused run can't write by a request that looks like a read, and can still read."""

import pytest

POLICY = """
upstreams:
  api: {kind: http, url: "{tool}", contract: {contract}}
contracts:
  own: {rpc: "* /rpc/*", reads: [POST /search, "* /rpc/count"]}
  own-slack: {extends: slack, reads: [GET /api/brandNew.peek]}
"""
RUN = {"Mayday-Run": "r1"}
TOOLING = "/services/data/v61.0/tooling"


def target(name):
    return {"headers": {"X-Amz-Target": name}}


WRITES = [
    ("slack", "GET /api/conversations.inviteShared?channel=C1", {}),
    ("slack", "GET /api/admin.users.session.reset", {}),
    ("slack", "GET /api/files.getUploadURLExternal", {}),
    ("slack", "GET /api/brandNew.peek", {}),
    ("slack", "HEAD /api/dnd.setSnooze", {}),
    ("slack", "GET /api//chat.postMessage/", {}),
    ("slack", "GET /api/chat.postMessage/users.list", {}),
    ("slack", "POST /api/auth.revoke", {"json": {"query": "{ me }"}}),
    ("slack", "GET /api/auth.revoke?query=%7Bme%7D", {"headers": {"X-HTTP-Method": "POST"}}),
    ("aws", "GET /?Action=FailoverDBCluster", {}),
    ("aws", "GET /123/queue?Action=ReceiveMessage", {}),
    ("aws", "GET /?Action=CancelSpotFleetRequests&Action=DescribeInstances", {}),
    ("aws", "GET /?Action=DescribeInstances", {"data": {"Action": "ResetImageAttribute"}}),
    ("aws", "GET /", target("DynamoDB_20120810.DeleteTable")),
    ("aws", "POST /", target("AWSStepFunctions.GetActivityTask")),
    ("aws", "POST /", {"data": {"Action": "GetClusterCredentials", "AutoCreate": "true"}}),
    ("aws", "GET /confirmdestination/abc", {}),
    ("salesforce", f"GET {TOOLING}/executeAnonymous/?anonymousBody=delete+a;", {}),
    ("salesforce", f"GET {TOOLING}/runTestsAsynchronous/?classids=1", {}),
    ("salesforce", "GET /services/data/v61.0/sobjects/Account/1?_HttpMethod=DELETE", {}),
    ("google", "GET /v1/projects/p/topics/t?%24httpMethod=DELETE", {}),
    ("google", "POST /storage/v1/b/a/o/x/copyTo/b/a/o/y:batchGet", {}),
    ("oauth", "GET /o/oauth2/revoke?token=t", {}),
    ("elasticsearch", "POST /_scripts/_search", {}),
    ("kubernetes", "GET /api/v1/namespaces/a/pods/b/exec/", {}),
    ("kubernetes", "GET /api/v1/nodes/n/proxy/exec/a/b/c", {}),
    ("twilio", "GET /2010-04-01/Accounts/A/Messages/M.json?_method=DELETE", {}),
    ("github", "GET /graphql?query=mutation%7Ba%7D", {}),
    ("own", "GET /rpc/reset", {}),
    ("own", "POST /search", {"data": {"_method": "DELETE"}}),
]
READS = [
    ("slack", "GET /api/conversations.history?channel=C1", {}),
    ("slack", "POST /api/conversations.listConnectInvites", {}),
    ("slack", "GET /api/team.accessLogs", {}),
    ("slack", "GET /files-pri/T1-F1/photo.png", {}),
    ("own-slack", "GET /api/brandNew.peek", {}),
    ("aws", "GET /?Action=DescribeInstances", {}),
    ("aws", "GET /123/queue?Action=GetQueueAttributes", {}),
    ("aws", "POST /", {"data": {"Action": "ListUsers"}}),
    ("aws", "POST /", target("DynamoDB_20120810.GetItem")),
    ("aws", "GET /bucket/key", {}),
    ("salesforce", f"GET {TOOLING}/query/?q=SELECT+Id+FROM+ApexClass", {}),
    ("google", "POST /v1/projects/p:getIamPolicy", {}),
    ("elasticsearch", "POST /_all/_search", {}),
    ("own", "POST /rpc/count", {}),
]


@pytest.fixture
def while_paused(mayday, tool):
    async def send(contract, line, options):
        m = await mayday(POLICY, contract=contract)
        await m.get("/api/", headers=RUN)
        await m.pause("r1")
        tool.requests.clear()
        method, path = line.split()
        headers = RUN | options.get("headers", {})
        return await m.request(method, f"/api{path}", **options | {"headers": headers})

    return send


@pytest.mark.parametrize(("contract", "line", "options"), WRITES)
async def test_a_write_is_refused(while_paused, tool, contract, line, options):
    got = await while_paused(contract, line, options)
    assert (got.status, got.route, tool.requests) == (403, "decide", [])


@pytest.mark.parametrize(("contract", "line", "options"), READS)
async def test_a_read_passes(while_paused, tool, contract, line, options):
    got = await while_paused(contract, line, options)
    assert (got.status, len(tool.requests)) == (200, 1)
