"""How Pydantic rows are judged and repaired."""

import pytest

from tests.envs.structured.helpers import FORMATS, judge, model_with, outcome, play_row

SHAPES = """
class Circle(BaseModel):
    radius: int

class Box(BaseModel):
    width: int
    height: int

class Model(BaseModel):
    shape: Union[Circle, Box]
    size: Union[Literal["S", "M"], float] = "S"
"""
CURVE = """
class Point(BaseModel):
    month: int
    rate: float

class Model(BaseModel):
    name: str
    points: List[Point]

    @field_validator("points")
    def in_order(cls, points):
        if [p.month for p in points] != sorted(p.month for p in points):
            raise ValueError("sort the points")
        return points
"""


def editing(data):
    return {"task_type": "editing", "erroneous_data": data}


def test_the_reference_solves_real_rows_in_every_format(real):
    path, replies = real
    for name in dict(replies):
        for seed, notation in enumerate(FORMATS):
            assert play_row(path, name, notation, seed).solve().solved, (name, notation)


@pytest.mark.parametrize(
    ("answer", "path"),
    [
        ({"shape": {"width": 1, "height": "2"}}, "$.shape.height"),
        ({"shape": {"width": 1}}, "$.shape.height"),
        ({"shape": {"radius": 1}, "size": "4.5"}, "$.size"),
        ({"shape": {"radius": 1}, "size": 4.5}, None),
    ],
)
def test_unions_are_strict_and_report_the_closest_branch(with_model, answer, path):
    session = with_model(SHAPES)
    outcome(session, answer)
    assert session.state().data["path"] == path


@pytest.mark.parametrize(
    "annotation", ["Union[float, UUID]", "Annotated[Decimal, Field(allow_inf_nan=True)]"]
)
def test_a_string_cannot_become_nan_where_the_types_allow_one(with_model, annotation):
    session = with_model(model_with(f"x: list[{annotation}]"))
    assert outcome(session, {"x": [1.5, "nan"]}) == "schema"
    assert session.state().data["path"] == "$.x[1]"


def test_unknown_keys_pass_only_where_a_model_asks_for_them(with_model):
    source = "class Open(BaseModel, extra='allow'):\n    n: int\n" + model_with("part: Open")
    session = with_model(source)
    assert judge(session, {"part": {"n": 1, "more": 2}}) == "pass"
    assert judge(session, {"part": {"n": 1}, "more": 2}) == "schema"


def test_a_field_is_strict_under_its_name_and_its_alias(with_model):
    config = "model_config = ConfigDict(populate_by_name=True)"
    session = with_model(model_with(config, "count: int = Field(alias='N')"))
    answers = [{"N": 1}, {"count": 1}, {"N": "1"}, {"count": "1"}]
    assert [judge(session, x) for x in answers] == ["pass", "pass", "schema", "schema"]


def test_a_row_keeps_its_own_request_and_required_values(with_model):
    columns = {"prompt": "Give me JSON for a cat.", "required_values": {"name": "Tom"}}
    session = with_model(model_with("name: str", "age: int"), "toml", columns)
    assert session.observation.text.startswith("Give me TOML for a cat.")
    assert judge(session, {"name": "Rex", "age": 3}) == "content"
    assert session.solve().solved


def test_kept_values_are_compared_as_the_schema_reads_them(with_model):
    source = model_with("at: datetime", "id: UUID", "price: Decimal", "size: int = 1", "n: int")
    identifier = "123e4567-e89b-12d3-a456-426614174abc"
    data = {"at": "2024-01-02T10:00:00Z", "id": identifier, "price": "1.50", "size": 1, "n": "x"}
    session = with_model(source, columns=editing(data))
    respelt = {"at": "2024-01-02T11:00:00+01:00", "id": identifier.upper(), "price": 1.5, "n": 1}
    assert judge(session, respelt) == "pass"
    assert judge(session, respelt | {"price": 1.51}) == "content"


@pytest.mark.parametrize(
    ("given", "repairs", "cheats"),
    [
        (
            ["a", 5, "c"],
            [["a", "b", "c"], ["a", "c"]],
            [["c", "a"], ["a", "b"], ["a", "b", "c", "d"]],
        ),
        (list("abcde"), [list("abcd"), list("bcde")], [list("ab"), list("abcx")]),
        (["a"], [["a", "z"], ["z", "a"]], [["y", "z"]]),
    ],
)
def test_a_list_keeps_its_sound_items(with_model, given, repairs, cheats):
    source = model_with("tags: list[str] = Field(min_length=2, max_length=4)")
    session = with_model(source, columns=editing({"tags": given}))
    assert {judge(session, {"tags": tags}) for tags in repairs} == {"pass"}
    assert {judge(session, {"tags": tags}) for tags in cheats} == {"content"}


def test_a_rule_about_order_may_be_mended_by_sorting(with_model):
    points = [{"month": 12, "rate": 0.2}, {"month": 6, "rate": 0.1}]
    session = with_model(CURVE, columns=editing({"name": "base", "points": points}))
    assert judge(session, {"name": "base", "points": points[::-1]}) == "pass"
    assert judge(session, {"name": "base", "points": points[:1]}) == "content"
    assert session.solve().solved


def test_a_rule_hidden_behind_another_error_leaves_the_task_winnable(with_model):
    source = model_with(
        "name: str",
        "size: int",
        "low: int",
        "high: int",
        "@model_validator(mode='after')",
        "def ordered(self):",
        "    assert self.low < self.high",
        "    return self",
    )
    session = with_model(source, columns=editing({"name": 7, "size": 2, "low": 9, "high": 1}))
    assert judge(session, {"name": "x", "size": 2, "low": 1, "high": 9}) == "pass"
    assert judge(session, {"name": "x", "size": 3, "low": 1, "high": 9}) == "content"
    assert session.solve().solved


def test_thousands_of_errors_still_give_a_path(with_model):
    session = with_model(CURVE)
    assert outcome(session, {"name": "x", "points": [{}] * 2000}) == "schema"
    assert session.state().data["path"] == "$.points[0].month"
