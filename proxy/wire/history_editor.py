"""Puts Mayday's words, and turns that the client never saw, into a request's history."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from itertools import takewhile
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from proxy.core.conversation import HistoryPlace, HistoryRepair, ModelRequest
from proxy.core.json import parse
from proxy.core.model.insertions import Insertion
from proxy.core.transaction import decode
from proxy.wire.history_digests import HistoryFormat, places_in
from proxy.wire.history_spans import splice_history
from proxy.wire.json_access import Json, dump
from proxy.wire.reply_documents import SEPARATOR, checking_shape
from proxy.wire.splice import Added

TEXT = "text"


class WithheldTurn(Struct, frozen=True):
    """A model's turn that its client never got whole. JSON, since it may hold lone surrogates."""

    format: str
    reply_id: str
    entries: bytes  # as a history has the turn
    streamed: bytes  # for each kind of Piece, what the client got all the same


class Piece(Struct, eq=False):
    """Part of a model's turn. Clients may cut up or join the texts of pieces of one kind."""

    kind: str
    text: str  # or whatever tells it from others of its kind
    holder: Json
    key: str | None = None  # of the text in `holder`, if it can be shortened
    siblings: list[Any] | None = None  # the array that `holder` is in, unless it is the entry

    def shorten(self, rest: str) -> None:
        self.text = rest
        if self.key and rest:
            self.holder[self.key] = rest
        elif self.siblings is not None:
            self.siblings[:] = [each for each in self.siblings if each is not self.holder]
        elif self.key:
            self.holder[self.key] = ""


class HistoryEditor(ABC):
    """Edits one request. A format supplies the abstract methods, and the rest is shared."""

    def __init__(self, format: HistoryFormat, request: ModelRequest, body: bytes) -> None:
        self.request = request
        self._format = format
        self._body = body
        self._document: Json = parse(body)  # afresh, since the request's may be abridged
        self._entries: list[Json] = format.history_entries(self._document.get(format.history_key))
        self._entries = self._entries or []
        self._places = places_in(format, request, self._entries)
        self._insertions: defaultdict[int, list[tuple[str, WithheldTurn | None]]]
        self._insertions = defaultdict(list)
        self._stand_ins: dict[int, str] = {}

    def end(self) -> HistoryPlace:
        """After the client's last input, so before a prefill or trailing system entries."""
        return next(reversed(self._places.values()))

    def find(self, place_id: str) -> HistoryPlace | None:
        return self._places.get(place_id)

    @property
    def is_mid_turn(self) -> bool:
        """The model is to go on with a turn that it has begun, and no input may go before that."""
        turn = [entry for entry in self._entries[self.end().index :] if self._is_models(entry)]
        with checking_shape("The history"):
            return any(piece.kind != TEXT for piece in self._pieces_of(turn))

    def insert(self, place: HistoryPlace, text: str, withheld: WithheldTurn | None = None) -> None:
        """With `withheld`, that turn goes in first, and `text` is the result of its calls."""
        fits = withheld is not None and withheld.format == self._format.name
        self._insertions[place.index].append((text, withheld if fits else None))

    def add(self, insertion: Insertion) -> None:
        if insertion.is_stand_in:
            self.remove_stand_in(insertion.place, insertion.text)
        else:
            turn = decode(insertion.turn, WithheldTurn) if insertion.turn else None
            if turn and insertion.is_start_dropped:
                turn = replace(turn, streamed=b"{}")
            self.insert(insertion.place, insertion.text, turn)

    def remove_stand_in(self, place: HistoryPlace, text: str) -> None:
        """Take out the turn that Mayday ended with `text`, once the real one has followed it."""
        self._stand_ins[place.index] = text

    def repair_for(self, earlier: HistoryRepair | None) -> HistoryRepair | None:
        """What `body` still needs of the repair that the client's own request needed."""
        return None if self._appended_turn() else earlier

    def body(self) -> bytes:
        if not (self._insertions or self._stand_ins):
            return self._body
        document = dict(self._document)
        with checking_shape("The history"):
            if appended := self._appended_turn():
                withheld, text, later = appended
                entries: list[Json] = []
                answers = self.answers(parse(withheld.entries), text)
                self._add(entries, answers or [self.user_entry(text)])
                for each in later:
                    self._add(entries, [self.user_entry(each)])
                self.continue_from(document, withheld.reply_id)
            else:
                entries = self._edited_entries()
        key = self._format.history_key
        return splice_history(self._body, key, self._entries, document | {key: entries})

    @classmethod
    def withheld_turn(cls, name: str, reply_id: str, document: Json, sent: Json) -> WithheldTurn:
        streamed: defaultdict[str, str] = defaultdict(str)
        for piece in cls._pieces_of(cls.echoes(sent) if sent else []):
            streamed[piece.kind] += piece.text
        reply_id = reply_id.encode(errors="replace").decode()
        return WithheldTurn(name, reply_id, dump(cls.turn_of(document)), dump(dict(streamed)))

    @staticmethod
    @abstractmethod
    def turn_of(document: Json) -> list[Json]:
        """The entries that stand for a reply in a history, if it says anything."""

    @staticmethod
    @abstractmethod
    def pieces(entry: Json) -> Iterator[Piece]:
        """All that an entry of the model's holds, its calls included."""

    @abstractmethod
    def answers(self, turn: list[Json], text: str) -> list[Json]:
        """The entries that answer each call of the turn with `text`, as an error."""

    def user_entry(self, text: str) -> Json:
        return {"role": "user", "content": text}

    def join(self, first: Json, second: Json) -> list[Json]:
        """What stands for two entries that an edit has made neighbours."""
        return [first, second]

    @classmethod
    def echoes(cls, document: Json) -> list[Json]:
        """The reply's entries, in each form in which clients send them back."""
        return cls.turn_of(document)

    def exchange(self, turn: list[Json], text: str) -> list[Json]:
        return turn + (self.answers(turn, text) or [self.user_entry(text)])

    def leading_turn(self, entries: list[Json]) -> list[Json]:
        """The model's turn with which these entries begin, if they do."""
        return list(takewhile(self._is_models, entries))

    def appends(self) -> bool:
        """Whether the provider has added this request and its reply to its history for good."""
        return False

    def continue_from(self, document: Json, reply_id: str) -> None:  # noqa: B027
        """Where it `appends`, make the request follow that reply."""

    def _appended_turn(self) -> tuple[WithheldTurn, str, list[str]] | None:
        """The last withheld turn, its answer and later texts, if the provider has all else."""
        later: list[str] = []
        for text, withheld in reversed(self._insertions.get(self.end().index, [])):
            if withheld and self.appends():
                return withheld, text, later
            later.insert(0, text)
        return None

    def _edited_entries(self) -> list[Json]:
        entries = list(self._entries)
        for index in sorted({*self._insertions, *self._stand_ins}, reverse=True):
            rest = entries[index:]
            del entries[index:]
            system = list(takewhile(self._format.is_system, rest))
            del rest[: len(system)]
            streamed: dict[str, str] = {}
            for text, withheld in self._insertions.get(index, []):
                if withheld is None:
                    self._add(entries, [self.user_entry(text)])
                    continue
                entries += system  # the model had seen them when it wrote that turn
                system = []
                self._add(entries, self.exchange(parse(withheld.entries), text))
                streamed = {k: v for k, v in parse(withheld.streamed).items() if v} or streamed
            turn = self.leading_turn(rest)
            kept = self._trimmed(turn, _cut_through, self._stand_ins.get(index))
            if kept is turn:
                kept = self._trimmed(turn, _cut_streamed, streamed)
            self._extend(entries, system + kept + rest[len(turn) :])
        return entries

    def _trimmed(
        self, turn: list[Json], cut: Callable[[list[Piece], Any], bool], what: Any
    ) -> list[Json]:
        """A copy of the turn after the cut, or the turn itself if that fails or leaves nothing."""
        if not what:
            return turn
        copies = [
            (entry, [each for each in self.pieces(entry) if each.text]) for entry in deepcopy(turn)
        ]
        if not cut([piece for _, pieces in copies for piece in pieces], what):
            return turn
        return [
            entry for entry, pieces in copies if any(each.text for each in pieces) or not pieces
        ] or turn

    def _add(self, entries: list[Json], more: list[Json]) -> None:
        self._extend(entries, [Added(entry) for entry in more])

    def _extend(self, entries: list[Json], more: list[Json]) -> None:
        if entries and more:
            first, *others = self.join(last := entries.pop(), more[0])
            more = [Added(first) if type(last) is Added else first, *others, *more[1:]]
        entries += more

    def _is_models(self, entry: Json) -> bool:
        return not self._format.is_input(entry)

    @classmethod
    def _pieces_of(cls, entries: Iterable[Json]) -> list[Piece]:
        return [piece for entry in entries for piece in cls.pieces(entry)]


def content_pieces(entry: Json, other: Callable[[Json], str] = lambda _: "?") -> Iterator[Piece]:
    """Of a `content` that is a string or typed parts. `other` identifies a part with no text."""
    content = entry.get("content")
    if type(content) is str:
        yield Piece(TEXT, content, entry, "content")
        return
    for part in content or []:
        if type(part.get("text")) is str:
            yield Piece(TEXT, part["text"], part, "text", content)
        else:
            yield Piece(str(part.get("type")), other(part), part, None, content)


def join_content(first: Json, second: Json) -> Json:
    """Two entries of one role as one."""
    contents = [first.get("content") or [], second.get("content") or []]
    parts = [[{"type": "text", "text": one}] if type(one) is str else one for one in contents]
    return first | {"content": parts[0] + parts[1]}


def _cut_streamed(pieces: list[Piece], streamed: dict[str, str]) -> bool:
    """False if the turn began otherwise: the client dropped that response, and asked again."""
    left, separated = dict(streamed), TEXT in streamed
    for piece in pieces:
        text, expected = piece.text, left.get(piece.kind, "")
        if expected.startswith(text):
            left[piece.kind] = expected[len(text) :]
            piece.shorten("")
        elif piece.kind == TEXT and separated:
            left[TEXT], separated = "", False
            # Some clients strip the space around a text.
            for start in (expected + SEPARATOR, expected.strip() + SEPARATOR, expected.strip()):
                if start and text.startswith(start) and (SEPARATOR in start or text == start):
                    piece.shorten(text[len(start) :])
                    break
        elif expected:
            if not (piece.key and text.startswith(expected)):
                return False
            left[piece.kind] = ""
            piece.shorten(text[len(expected) :])
    return True


def _cut_through(pieces: list[Piece], message: str) -> bool:
    found = [at for at, piece in enumerate(pieces) if piece.kind == TEXT and message in piece.text]
    if not found:
        return False
    last = pieces[found[-1]]
    for piece in pieces[: found[-1]]:
        piece.shorten("")
    last.shorten(last.text.rpartition(message)[2])
    return True
