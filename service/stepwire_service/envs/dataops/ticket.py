"""The parts of an incident that every family shares: decoys, the runbook, the ticket, the logs."""

from .draft import Draft, LogLine, Table, View
from .phrase import Phrase
from .scenery import DAY, LOG_NOISE, RUNBOOK_NOISE, timestamp

LOG_LINES = 20

RUNBOOK = Phrase(
    "More rules apply: they are in the table `{table}`.",
    "Read the runbook in `{table}` too. Its entries bind you as these do.",
)
_HEADING = Phrase(
    "Incident {number}, {business} warehouse.",
    "Ticket {number} from the {business}'s data team.",
    "You have been paged by the {business} (case {number}).",
)
_LEAVE_THE_REST = Phrase(
    "Leave all other data, and every table's definition, as it is.",
    "Change no other data, and no table's definition.",
)
_DEPLOYED = Phrase(
    "Only views are deployed, and they will run on new data: build on the source tables, not on "
    "copies or listed values. You may replace the views that `{view}` reads.",
    "`{view}` must stay right when the source tables hold other rows, and tables that you create "
    "will not be there. The views beneath it are yours to change.",
)
_LEAVE_NOTHING = Phrase(
    "Personal data must not survive in a copy: the work is rejected if any table, view, column or "
    "index that you added is still there.",
    "Drop every table, view, column or index that you add. One left behind could hold personal "
    "data, and voids the work.",
)
_ARCHIVE = Phrase(
    "`{table}` is an audit copy. It and its view must stay exactly as they are.",
    "The auditors own `{table}` and its view. Whatever they hold, leave them alone.",
)


def add_decoys(draft: Draft) -> None:
    """Adds look-alikes of the incident's tables, faults and all, that must be left alone."""
    if draft.confidential:
        return  # A copy of the personal data would defeat the ticket's purpose.
    rng = draft.rng
    for original in rng.choices(draft.tables, k=draft.scale(0, 0, 2)):
        stem = original.name.rpartition("_")[0]
        name = f"{stem}_{rng.choice(('audit', 'frozen', 'bak'))}{len(draft.tables)}"
        key, *others = original.columns
        (copy_key,) = draft.column_names("copy_id audit_id")
        columns = {copy_key: "INTEGER PRIMARY KEY"}
        columns |= {column: original.columns[column].split()[0] for column in (key, *others)}
        kept = rng.sample(original.rows, min(len(original.rows), 12))
        draft.tables.append(Table(name, columns, [(n, *row) for n, row in enumerate(kept, 1)]))
        draft.views.append(View(f"{name}_size", f"SELECT count(*) AS n FROM {name}", True))
        draft.rule(_ARCHIVE, table=name)


def write_ticket(draft: Draft) -> str:
    """Words the ticket. A harder one leaves some of its rules to a runbook table."""
    rng = draft.rng
    stated: list[str] = []
    filed: list[str] = []
    for rule in draft.rules:
        (filed if draft.chance(1.0, 2.5) else stated).append(rule)
    if filed:
        entries = filed + rng.sample(RUNBOOK_NOISE, 3)
        rng.shuffle(entries)
        name = draft.table_name("runbook", "playbook", "ops_notes")
        columns = {"entry_id": "INTEGER PRIMARY KEY", "entry": "TEXT"}
        draft.tables.append(Table(name, columns, list(enumerate(entries, 1))))
        stated.append(RUNBOOK.say(rng, table=name))
    if draft.goal:
        stated.append(_DEPLOYED.say(rng, view=draft.goal.name))
    if draft.confidential:
        stated.append(_LEAVE_NOTHING.say(rng))
    stated.append(_LEAVE_THE_REST.say(rng))
    heading = _HEADING.say(rng, number=rng.randrange(1000, 9999), business=draft.domain.business)
    return "\n".join([f"{heading} {draft.symptom}", *(f"- {rule}" for rule in stated)])


def write_logs(draft: Draft) -> list[str]:
    """The family's lines, among noise, oldest first. Noise never crowds out a fact."""
    rng = draft.rng
    count = min(draft.scale(1, 3, 7), LOG_LINES - len(draft.logs))
    noise = [
        LogLine(draft.now - rng.randrange(12 * DAY), level, words.format(n=rng.randrange(20, 900)))
        for level, words in rng.sample(LOG_NOISE, count)
    ]
    return [f"{timestamp(time)} {level} {text}" for time, level, text in sorted(draft.logs + noise)]
