"""Scripts and shorthands for the rollout tests."""

from stepwire import Episode, ToolCall
from stepwire.rollout import Policy, PolicyError, Reply, assistant_message, play_groups
from stepwire.v1.admin_pb2 import ListSessionsRequest
from stepwire.v1.admin_pb2_grpc import AdminServiceStub

PROBE = Episode("probe", seed=1)
PARROT = Episode("parrot", seed=1)
FINISH = ToolCall("finish")
CRASH = ToolCall("misbehave", {"how": "raise"})


def add(amount, **harms):
    return ToolCall("add", {"amount": amount, "harms": harms})


class ByMember(Policy):
    """Each member of a group takes its own actions, then stops. A token is a character."""

    name = "by_member"

    def __init__(self, *plans):
        self.plans = plans

    async def reply(self, turn):
        plan = self.plans[turn.member]
        if plan is None:
            raise PolicyError("Down on purpose.")
        if turn.session.steps == len(plan):
            return None
        action = plan[turn.session.steps]
        written = action if isinstance(action, str) else action.arguments_json
        return Reply(assistant_message(action), token_count=len(written))


async def groups_of(client, cases, *plans, **options):
    groups = play_groups(client, cases, ByMember(*plans), size=len(plans), **options)
    return [group async for group in groups]


async def live_sessions(client):
    listing = await client.call(AdminServiceStub, "ListSessions", ListSessionsRequest(limit=10_000))
    return {session.session_id for session in listing.sessions}
