"""What the reference physician has read and ordered so far."""

from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

from stepwire import Action, Observation, ToolCall

Steps = Generator[Action, Observation, None]


@dataclass(frozen=True, slots=True)
class Practice:
    """Where care may differ from the guidelines. Calibration trials vary these, one at a time."""

    antibiotics_from: int = 0  # The minute before which none is ordered.
    regimens: tuple[tuple[int, tuple[str, ...]], ...] = ()
    """From each minute on, these antibiotics in place of the physician's own choice."""
    source_control_from: int = 0
    intubate_pneumonia: bool = False
    tidal_ml_per_kg: float = 6.0
    hemoglobin_threshold: float = 7.0
    glucose_target: float | None = None  # For an insulin infusion outside ketoacidosis.


class Notes:
    """Built only from observations. It has no way to reach the bed."""

    def __init__(self, observation: Observation, practice: Practice) -> None:
        data = observation.data
        self.practice = practice
        self.patient: dict[str, Any] = data["patient"]
        self.background = " ".join(self.patient["history"] + self.patient["home_medications"])
        self.minute = 0
        self.vitals: dict[str, float] = {}
        self.labs: dict[str, float] = {}
        self.lab_minute: dict[str, int] = {}
        self.reports: dict[str, str] = {}
        self.standing: dict[str, dict[str, Any]] = {}
        self.next_look = 0
        self._last: dict[str, int] = {}
        self._read(data)

    def _read(self, data: dict[str, Any]) -> None:
        self.minute, self.vitals = data["minute"], data["vitals"]
        for event in data["events"]:
            for analyte, value in event.get("values", {}).items():
                self.labs[analyte], self.lab_minute[analyte] = value, event["minute"]
            if "text" in event:
                self.reports[event["name"]] = event["text"]

    def says(self, report: str, *phrases: str) -> bool:
        text = self.reports.get(report, "")
        return any(phrase in text for phrase in phrases)

    def has(self, *phrases: str) -> bool:
        """Whether the history or the home medications mention any of these."""
        return any(phrase in self.background for phrase in phrases)

    def due(self, task: str, every: int = 10**9) -> bool:
        """Whether it is time for a task, which is then taken as done. By default, only once."""
        if task in self._last and self.minute - self._last[task] < every:
            return False
        self._last[task] = self.minute
        return True

    def ever(self, task: str) -> bool:
        return task in self._last

    def since(self, task: str) -> float:
        return self.minute - self._last.get(task, float("-inf"))

    def look_again_by(self, minute: int) -> None:
        if minute > self.minute:
            self.next_look = min(self.next_look, minute)

    def call(self, tool: str, **arguments: Any) -> Steps:
        observation = yield ToolCall(tool, arguments)
        self._read(observation.data)

    def once(self, tool: str, **arguments: Any) -> Steps:
        if self.due(f"{tool} {arguments}"):
            yield from self.call(tool, **arguments)

    def keep(self, name: str, tool: str, **arguments: Any) -> Steps:
        """Have a standing order be just so, and spend no call if it already is."""
        if self.standing.get(name) != arguments:
            self.standing[name] = arguments
            yield from self.call(tool, **arguments)

    def keep_drug(self, drug: str, **arguments: Any) -> Steps:
        return self.keep(drug, "order_med", drug=drug, **arguments)

    def keep_test(self, test: str, every_hours: float) -> Steps:
        return self.keep(test, "order_lab", test=test, every_hours=every_hours)

    def stop(self, name: str) -> Steps:
        if self.standing.pop(name, None) is not None:
            yield from self.call("stop_order", name=name)

    def procedure(self, name: str) -> Steps:
        """Ask for a procedure, and again whenever it is reported to have failed."""
        if self.due(name) or self.says(name, "failed"):
            self.reports.pop(name, None)
            yield from self.call("do_procedure", procedure=name)
