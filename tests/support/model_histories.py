"""The histories that a provider holds: stored responses, conversations and Messages threads."""

from collections import defaultdict
from itertools import pairwise

from tests.support.interactions import steps_of
from tests.support.model_checks import Refusal
from tests.support.model_transcript import item_kind


class Histories:
    def __init__(self):
        self.reasoning_of = {}  # an item's id -> the id of the reasoning that came just before it
        self._responses = {}  # id -> all items, through its output
        self._items = {}  # the stored output items, by id
        self._conversations = defaultdict(list)  # one exists from its first use
        self._threads = {}  # a message's id -> system, tools and all messages, through itself
        self._continued = set()
        self._interactions = {None: []}  # id -> all steps, through its own

    def whole(self, format, asked):
        """The request as if the client had sent the held history too."""
        if format == "responses":
            return {**asked, "input": self._held_items(asked) + self._new_items(asked)}
        if format == "messages" and (previous := _previous_message(asked)):
            held = self._thread(previous)
            return {**held, **asked, "messages": held["messages"] + asked["messages"]}
        if format == "interactions":
            if (held := self._interactions.get(asked.get("previous_interaction_id"))) is None:
                raise Refusal("Requested entity was not found.", status=404)
            return {**asked, "input": held + steps_of(asked.get("input"))}
        return asked

    def keep(self, format, whole, reply):
        if format == "responses":
            self._keep_response(whole, reply)
        elif format == "interactions" and whole.get("store") is not False:
            self._interactions[reply["id"]] = whole["input"] + reply["steps"]
        elif format == "messages" and whole.get("thread"):
            said = {"role": "assistant", "content": reply["content"]}
            fixed = {key: whole.get(key) for key in ("system", "tools")}
            self._threads[reply["id"]] = {**fixed, "messages": [*whole["messages"], said]}
            self._continued.add(_previous_message(whole))

    def _keep_response(self, whole, reply):
        output = reply["output"]
        for first, second in pairwise(output):
            if first["type"] == "reasoning":
                self.reasoning_of[second["id"]] = first["id"]
        if whole.get("store") is not False:
            self._responses[reply["id"]] = whole["input"] + output
            self._items |= {item["id"]: item for item in output}
        if conversation := _conversation(whole):
            self._conversations[conversation] = whole["input"] + output

    def _held_items(self, asked):
        previous, conversation = asked.get("previous_response_id"), _conversation(asked)
        if previous and conversation:
            raise Refusal(
                "Mutually exclusive parameters: ensure you are only providing one of "
                "'previous_response_id' or 'conversation'.",
                code="mutually_exclusive_parameters",
            )
        if previous and previous not in self._responses:
            raise Refusal(
                f"Previous response with id '{previous}' not found.",
                param="previous_response_id",
                code="previous_response_not_found",
            )
        return self._responses[previous] if previous else self._conversations[conversation]

    def _new_items(self, asked):
        items = asked.get("input") or []
        if isinstance(items, str):
            return [{"role": "user", "content": items}]
        return [self._resolved(item) for item in items]

    def _resolved(self, item):
        kind = item_kind(item)
        is_bare = kind == "reasoning" and item.get("id") and not item.get("encrypted_content")
        if kind != "item_reference" and not is_bare:
            return item
        if item["id"] not in self._items:
            raise Refusal(f"Item with id '{item['id']}' not found.", status=404, param="input")
        return item if is_bare else self._items[item["id"]]

    def _thread(self, previous):
        if previous not in self._threads:
            message = "No thread state was found for `previous_message_id`."
            raise Refusal(message, status=404, code="thread_not_found")
        if previous in self._continued:
            message = "The response that `previous_message_id` names has already been continued."
            raise Refusal(message, code="thread_already_continued")
        return self._threads[previous]


def _previous_message(asked):
    return (asked.get("thread") or {}).get("previous_message_id")


def _conversation(asked):
    conversation = asked.get("conversation")
    return conversation["id"] if isinstance(conversation, dict) else conversation
