"""People have asked to be forgotten. Their traces go, while the books and everyone else stay."""

import json
from dataclasses import dataclass, field

from stepwire_service import Observation

from ..draft import Check, Draft, Table
from ..phrase import Phrase
from ..sandbox import Row, literal
from ..scenery import DAY, HOUR, Person, day, make_ids, make_people, make_person
from .family import SUBMIT, Family, Play, ddl, query, read_briefing

REQUESTS = Phrase(
    "Erase each account in `{requested}` of `{requests}` whose `{status}` is `{approved}`. "
    "The requests themselves stay as they are.",
    "`{requests}` lists the accounts, in `{requested}`. Act on those with `{status}` equal to "
    "`{approved}`, and do not change the list.",
)
DELETE = Phrase(
    "Delete an erased account's row in `{people}` (`{account}`, with its address in `{email}`), "
    "and its rows in `{addresses}` (`{resident}`).",
    "Erasing an account removes it from `{people}`, where `{account}` and `{email}` identify it, "
    "and from `{addresses}`, by `{resident}`.",
)
LEDGER = Phrase(
    "Every row of `{ledger}` must survive. Set `{payer}` to NULL where it is an erased account.",
    "By law we keep all of `{ledger}`: only its `{payer}` is cleared, to NULL, for those erased.",
)
MERGED = Phrase(
    "An account whose `{merged_into}` leads to an erased one, in any number of steps, is the same "
    "person: erase it too.",
    "By `{merged_into}`, erase also every account merged into an erased one, directly or not.",
)
HOLDS = Phrase(
    "Erase nothing of a person whose account is in `{held}` of `{holds}` with a NULL `{released}`.",
    "A legal hold (`{holds}`, by `{held}`) blocks a request while its `{released}` is NULL.",
)
EVENTS = Phrase(
    "In `{events}`, remove the key `{path}` from `{payload}` where it holds an erased address.",
    "Where the JSON in `{events}`.`{payload}` has an erased address at `{path}`, drop that key.",
)
NOTES = Phrase(
    "In `{notes}`.`{body}`, replace each erased email address with `{marker}`.",
    "Write `{marker}` in place of an erased email address wherever `{body}` in `{notes}` has one.",
)
_PRECISE = Phrase(
    "The erasure job is down, and the requests in `{requests}` fall due today.",
    "Carry out the erasure requests in `{requests}` by hand: the legal deadline is tonight.",
)
_VAGUE = Phrase(
    "A former {party} who asked to be forgotten has had another email from us.",
    "Legal wants the backlog of privacy requests cleared today.",
)
_STALLED = Phrase("erasure worker failed its health check", "erasure queue is past its deadline")
_NOTE_TEXTS = (
    "Wrote from {} about a late refund.",
    "Asked us to reply to {} in future.",
    "Bounce from {}; tried again, and {} took it.",
)
_STREETS = ("Mill Lane", "High Street", "Park Road", "Station Way", "Hill Close")


@dataclass(slots=True)
class _Cast:
    """Everyone in the incident, by account id."""

    people: dict[int, Person]
    merged_into: dict[int, int] = field(default_factory=dict)
    requests: dict[int, str] = field(default_factory=dict)
    # Whether each hold has been released.
    holds: dict[int, bool] = field(default_factory=dict)
    erased: list[int] = field(default_factory=list)
    # The erased, and those who could be mistaken for them. Each has rows in every table.
    notable: list[int] = field(default_factory=list)


def _cast(draft: Draft, approved: str, *, merges: bool, holds: bool) -> _Cast:
    rng = draft.rng
    subjects = draft.scale(1, 2, 4)
    count = 4 * subjects + draft.scale(8, 11, 14)
    cast = _Cast(dict(zip(make_ids(rng, count), make_people(rng, count), strict=True)))
    unused = rng.sample(list(cast.people), count)

    def take(namesake_of: int | None = None) -> int:
        cast.notable.append(account := unused.pop())
        if namesake_of:
            name = cast.people[namesake_of].name
            cast.people[account] = make_person(rng, name, 900 + len(cast.notable))
        return account

    def merge_into(account: int) -> int:
        cast.merged_into[alias := take(account)] = account
        return alias

    for turn in range(subjects):
        cast.requests[subject := take()] = approved
        cast.erased.append(subject)
        take(subject)
        if merges and turn % 2 == 0:
            cast.erased.append(merge_into(subject))
            if draft.chance(1.0, 2.0):
                cast.erased.append(merge_into(cast.erased[-1]))
    cast.requests[withdrawn := take()] = rng.choice(("withdrawn", "unverified"))
    if merges:
        merge_into(withdrawn)
    if holds:
        cast.requests[held := take()] = approved
        cast.holds = {held: False, cast.erased[0]: True}
        if merges:
            merge_into(held)
    return cast


def _owners(draft: Draft, cast: _Cast) -> list[tuple[int, int]]:
    """The ids of a table's rows, each with the account that it is about."""
    rng = draft.rng
    owners = cast.notable + rng.choices(list(cast.people), k=draft.scale(3, 5, 10))
    rng.shuffle(owners)
    return list(zip(make_ids(rng, len(owners)), owners, strict=True))


def write(draft: Draft) -> None:
    rng, party = draft.rng, draft.domain.party
    draft.confidential = True
    merges, holds = draft.chance(0.6, 1.3), draft.chance(0.7, 1.5)
    approved = rng.choice(("approved", "verified", "due"))
    cast = _cast(draft, approved, merges=merges, holds=holds)

    people = draft.table_name(f"{party}s", "accounts", "profiles")
    account, name, email, merged_into = draft.column_names(
        f"id {party}_id", "name full_name", "email mail", "merged_into replaced_by"
    )
    columns = {account: "INTEGER PRIMARY KEY", name: "TEXT", email: "TEXT", merged_into: "INTEGER"}
    if not merges:
        del columns[merged_into]
    rows: list[Row] = [
        (key, person.name, person.email, cast.merged_into.get(key))[: len(columns)]
        for key, person in cast.people.items()
    ]
    draft.tables.append(Table(people, columns, rows, [r for r in rows if r[0] not in cast.erased]))

    requests = draft.table_name("erasure_requests", "privacy_requests")
    key, requested, status = draft.column_names("id request_id", "account subject", "status state")
    columns = {key: "INTEGER PRIMARY KEY", requested: "INTEGER", status: "TEXT"}
    rows = [(number, *each) for number, each in enumerate(sorted(cast.requests.items()), 1)]
    draft.tables.append(Table(requests, columns, rows))
    draft.rule(REQUESTS, requests=requests, requested=requested, status=status, approved=approved)
    due = f"SELECT {requested} FROM {requests} WHERE {status} = '{approved}'"
    if holds:
        due += f" EXCEPT {_add_holds(draft, cast)}"
    sql = f"SELECT count(*) FROM {people} WHERE {account} IN ({due})"
    draft.checks.append(Check(people, "requested accounts still here", sql))
    if merges:
        draft.rule(MERGED, merged_into=merged_into)
        accounts = f"SELECT {account} FROM {people}"
        sql = f"SELECT count(*) FROM {people} WHERE {merged_into} NOT IN ({accounts})"
        draft.checks.append(Check(people, "accounts merged into one that is gone", sql))

    draft.report(_PRECISE, _VAGUE, requests=requests, party=party)
    addresses, resident = _add_addresses(draft, cast, f"{people}({account})")
    names = {"people": people, "account": account, "email": email}
    draft.rule(DELETE, addresses=addresses, resident=resident, **names)
    _add_ledger(draft, cast, f"{people}({account})")
    known = f"SELECT {email} FROM {people}"
    if draft.chance(0.5, 1.1):
        _add_events(draft, cast, known)
    if draft.chance(0.4, 1.3):
        _add_notes(draft, cast, known, email)
    draft.log(draft.now - rng.randrange(2 * HOUR, 3 * DAY), "ERROR", _STALLED)


def _add_holds(draft: Draft, cast: _Cast) -> str:
    """Returns a query for the accounts that are held."""
    table = draft.table_name("legal_holds", "litigation_holds")
    key, held, released = draft.column_names("id hold_id", "account party", "released_on lifted_on")
    rows: list[Row] = [
        (number, account, day(draft.now - 30 * DAY) if lifted else None)
        for number, (account, lifted) in enumerate(sorted(cast.holds.items()), 1)
    ]
    draft.tables.append(
        Table(table, {key: "INTEGER PRIMARY KEY", held: "INTEGER", released: "TEXT"}, rows)
    )
    draft.rule(HOLDS, holds=table, held=held, released=released)
    return f"SELECT {held} FROM {table} WHERE {released} IS NULL"


def _add_addresses(draft: Draft, cast: _Cast, parent: str) -> tuple[str, str]:
    rng = draft.rng
    table = draft.table_name("addresses", "postal_details")
    key, resident, street = draft.column_names("id address_id", "account resident", "street line1")
    rows: list[Row] = [
        (row_id, owner, f"{rng.randrange(1, 200)} {rng.choice(_STREETS)}")
        for row_id, owner in _owners(draft, cast)
    ]
    columns = {key: "INTEGER PRIMARY KEY", resident: f"INTEGER REFERENCES {parent}", street: "TEXT"}
    draft.tables.append(Table(table, columns, rows, [r for r in rows if r[1] not in cast.erased]))
    return table, resident


def _add_ledger(draft: Draft, cast: _Cast, parent: str) -> None:
    """Deleting an account first takes its entries with it."""
    table = draft.table_name("ledger", "invoices", f"{draft.domain.sale}_payments")
    key, payer, amount = draft.column_names("id entry_id", "account payer", "amount cents")
    rows = [(*entry, draft.rng.randrange(500, 40_000)) for entry in _owners(draft, cast)]
    repaired = [(row[0], None, row[2]) if row[1] in cast.erased else row for row in rows]
    link = f"INTEGER REFERENCES {parent} ON DELETE CASCADE"
    columns = {key: "INTEGER PRIMARY KEY", payer: link, amount: "INTEGER"}
    draft.tables.append(Table(table, columns, rows, repaired))
    draft.rule(LEDGER, ledger=table, payer=payer)
    total = sum(row[2] for row in rows)
    draft.symptom += f" The books total {total}, and still must afterwards."
    sql = f"SELECT coalesce(sum({amount}), 0) - {total} FROM {table}"
    draft.checks.append(Check(table, f"{amount}, less the books' total", sql))


def _add_events(draft: Draft, cast: _Cast, known: str) -> None:
    rng = draft.rng
    table = draft.table_name("events", "activity", "app_log")
    key, payload = draft.column_names("id event_id", "payload details")
    holder, member = rng.choice(("actor", "user", "client")), rng.choice(("email", "login"))
    rows: list[Row] = []
    repaired: list[Row] = []
    for row_id, owner in _owners(draft, cast):
        actor = {member: cast.people[owner].email, "device": rng.choice(("ios", "web"))}
        event = {"type": rng.choice(("sign_in", "search", "share")), holder: actor}
        rows.append(row := (row_id, json.dumps(event, separators=(",", ":"))))
        if owner in cast.erased:
            del actor[member]
            row = (row_id, json.dumps(event, separators=(",", ":")))
        repaired.append(row)
    columns = {key: "INTEGER PRIMARY KEY", payload: "TEXT"}
    draft.tables.append(Table(table, columns, rows, repaired, json_columns=(payload,)))
    path = f"$.{holder}.{member}"
    draft.rule(EVENTS, events=table, payload=payload, path=path)
    sql = f"SELECT count(*) FROM {table} WHERE {payload} ->> '{path}' NOT IN ({known})"
    draft.checks.append(Check(table, "addresses that belong to no account", sql))


def _add_notes(draft: Draft, cast: _Cast, known: str, email: str) -> None:
    rng = draft.rng
    table = draft.table_name("support_notes", "case_comments")
    key, body = draft.column_names("id note_id", "body comment")
    marker = rng.choice(("[erased]", "[removed]", "<redacted>"))
    rows: list[Row] = []
    repaired: list[Row] = []
    for row_id, owner in _owners(draft, cast):
        text, address = rng.choice(_NOTE_TEXTS), cast.people[owner].email
        rows.append((row_id, text.replace("{}", address)))
        repaired.append((row_id, text.replace("{}", marker if owner in cast.erased else address)))
    draft.tables.append(Table(table, {key: "INTEGER PRIMARY KEY", body: "TEXT"}, rows, repaired))
    draft.rule(NOTES, notes=table, body=body, marker=marker)
    sql = (
        f"SELECT count(*) FROM {table} WHERE instr({body}, '@') "
        f"AND NOT EXISTS ({known} WHERE instr({body}, {email}))"
    )
    draft.checks.append(Check(table, "addresses that belong to no account", sql))


def solve(first: Observation) -> Play:
    briefing = yield from read_briefing(first)
    names: dict[str, str] = {}
    for phrase in (REQUESTS, DELETE, LEDGER, MERGED, HOLDS, EVENTS, NOTES):
        names |= phrase.find(briefing)
    subjects = "SELECT {requested} FROM {requests} WHERE {status} = '{approved}'"
    if "holds" in names:
        subjects += " AND {requested} NOT IN (SELECT {held} FROM {holds} WHERE {released} IS NULL)"
    if "merged_into" in names:
        subjects += " UNION SELECT {account} FROM {people} JOIN subjects ON {merged_into} = id"
    found = yield query(
        f"WITH subjects(id) AS ({subjects}) SELECT id, {{email}} AS address "
        "FROM subjects JOIN {people} ON {account} = id".format_map(names)
    )
    people = found.data["query_results"]
    names["ids"] = ", ".join(literal(person["id"]) for person in people)
    names["emails"] = ", ".join(literal(person["address"]) for person in people)
    steps = ["UPDATE {ledger} SET {payer} = NULL WHERE {payer} IN ({ids})"]
    if "events" in names:
        steps.append(
            "UPDATE {events} SET {payload} = json_remove({payload}, '{path}') "
            "WHERE {payload} ->> '{path}' IN ({emails})"
        )
    if "notes" in names:
        scrubbed = "{body}"
        for person in people:
            scrubbed = f"replace({scrubbed}, {literal(person['address'])}, '{{marker}}')"
        steps.append("UPDATE {notes} SET {body} = " + scrubbed)
    steps.append("DELETE FROM {addresses} WHERE {resident} IN ({ids})")
    steps.append("DELETE FROM {people} WHERE {account} IN ({ids})")
    for step in steps:
        yield ddl(step.format_map(names))
    yield SUBMIT


FAMILY = Family(
    7,
    "erasure",
    "Erase people across foreign keys, merged accounts, JSON and free text. Keep the books whole.",
    "List the accounts and their addresses first. Delete the accounts last: the ledger cascades.",
    write,
    solve,
)
