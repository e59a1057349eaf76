"""One test for each way in which schema-following graders are known to go wrong."""

import random
import sys
from collections import Counter

import pytest

from stepwire import BadRequestError
from stepwire_service import ConfigError
from stepwire_service.envs.structured import Structured
from stepwire_service.envs.structured.datasets.dataset import split_of
from stepwire_service.envs.structured.schemas import row_code
from stepwire_service.envs.structured.schemas.model_schema import load_model
from tests.envs.structured.helpers import (
    ERROR_TYPES,
    FORMATS,
    inline,
    judge,
    model_row,
    model_with,
    outcome,
    play_row,
    start,
    write_rows,
)

TRIP = """
class Stop(BaseModel):
    town: str = Field(min_length=2)
    kind: Literal["rail", "ferry"]

class Model(BaseModel):
    name: str
    seats: int = Field(ge=1, le=9)
    start: date
    end: date
    stops: List[Stop] = Field(min_length=1, max_length=3)

    @model_validator(mode="after")
    def in_order(self):
        if self.end <= self.start:
            raise ValueError("the trip ends before it starts")
        return self
"""
GOOD_TRIP = {
    "name": "Coast",
    "seats": 2,
    "start": "2024-05-01",
    "end": "2024-05-09",
    "stops": [{"town": "Oslo", "kind": "rail"}],
}


def test_01_a_strict_model_with_decimals_can_be_satisfied(with_model):
    source = model_with("model_config = ConfigDict(strict=True)", "rate: Decimal", "day: date")
    for notation in FORMATS:
        assert judge(with_model(source, notation), {"rate": 0.25, "day": "2024-01-02"}) == "pass"


def test_02_postponed_annotations_resolve(with_model):
    source = "from __future__ import annotations\n" + model_with("part: Optional[Part]")
    source += "class Part(BaseModel):\n    size: int\n"
    assert outcome(with_model(source), {"part": {"size": 1}}) == "pass"


def test_03_yaml_is_read_as_version_1_2():
    expected = {"a": "no", "b": 12, "c": "18:30", "d": 1000, "e": "2024-01-02"}
    reply = "a: no\nb: 012\nc: 18:30\nd: 1e3\ne: 2024-01-02"
    assert outcome(inline({"const": expected}, "yaml"), reply) == "pass"


def test_04_toml_spells_null_by_leaving_the_key_out(with_model):
    session = with_model(model_with("note: Optional[str]", "mixed: list[int | str]"), "toml")
    assert "leave a key out to make it null" in session.system_prompt
    assert outcome(session, 'mixed = [1, "a"]') == "pass"


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "array"},
        {"const": {"slots": [1, None]}},
        {"type": "object", "properties": {"a": {"const": None}}, "minProperties": 1}
        | {"additionalProperties": False},
    ],
)
def test_04_toml_is_not_offered_where_it_cannot_win(schema):
    sessions = [inline(schema, seed=seed, formats=["toml", "yaml"]) for seed in range(8)]
    assert {session.observation.data["format"] for session in sessions} == {"yaml"}
    with pytest.raises(BadRequestError, match="no valid answer can be written in toml"):
        inline(schema, "toml")


def test_04_toml_is_not_offered_when_a_null_must_override_a_default(with_model):
    source = model_with("limit: Optional[int] = 5", "name: str")
    columns = {"task_type": "editing", "erroneous_data": {"limit": None, "name": 3}}
    for seed in range(6):
        session = with_model(source, columns=columns, seed=seed, formats=["toml", "json"])
        assert session.observation.data["format"] == "json"


def test_05_xml_is_read_by_the_schema(with_model):
    fields = ["one: list[int]", "wrapped: list[str]", "none: list[str]", "blank: str"]
    source = model_with(
        *fields, "level: Literal[1, 2]", "gone: Optional[int]", "map: dict[str, int]"
    )
    pinned = {"one": [7], "wrapped": ["5"], "none": [], "blank": "", "map": {"a b": 1}}
    body = (
        "<one>7</one><wrapped><item>5</item></wrapped><none/><blank/><level>2</level>"
        '<gone null="true"/><map><entry key="a b">1</entry></map>'
    )
    for root, stage in (("Model", "pass"), ("root", "parse")):
        session = with_model(source, "xml", {"required_values": pinned})
        assert outcome(session, f"<{root}>{body}</{root}>") == stage


def test_06_malformed_xml_costs_only_its_own_reply():
    replies = ["<response>1</response>", "<response>1</respons>", "<response>2</response>"]
    stages = [outcome(inline({"type": "integer"}, "xml"), reply) for reply in replies]
    assert stages == ["pass", "parse", "pass"]


@pytest.mark.parametrize(
    ("think", "stages"),
    [
        ("required", ["pass", "think", "think"]),
        ("prefilled", ["think", "pass", "think"]),
        ("optional", ["pass", "think", "pass"]),
        ("off", ["think", "parse", "pass"]),
    ],
)
def test_07_each_think_mode_takes_its_own_form(think, stages):
    replies = ["<think>hm</think>1", "hm</think>1", "1"]
    assert [outcome(inline(True, think=think), reply) for reply in replies] == stages


def test_08_prompts_follow_the_drawn_format(real):
    session = play_row(real[0], "LevelConfig", "yaml", containers=["markdown"])
    assert "\n" in session.system_prompt
    assert "\\n" not in session.system_prompt
    assert "class LevelConfig" in session.observation.text
    assert "json" not in session.observation.text.lower()
    assert outcome(inline(True, "yaml", containers=["markdown"]), "```yml\na: 1\n```") == "pass"


@pytest.mark.parametrize(
    ("notation", "strict", "reply", "stage"),
    [
        ("json", True, "{}", "content"),
        ("json", True, '{"junk": 1}', "schema"),
        ("json", False, '{"junk": 1}', "content"),
        ("toml", True, "# nothing", "content"),
        ("xml", True, "<Model/>", "content"),
        ("json", True, '{"name": "Ada"}', "pass"),
    ],
)
def test_09_an_empty_answer_earns_nothing(with_model, notation, strict, reply, stage):
    session = with_model(model_with("name: Optional[str] = None"), notation, strict=strict)
    assert outcome(session, reply) == stage
    assert session.grade().metrics["accepts_empty"] == 1


def test_09_a_hollow_answer_to_a_real_row_fails(real):
    hollow = {"festival_name": "", "start_date": 0, "end_date": 0, "stages": []}
    assert outcome(play_row(real[0], "FestivalLineup"), hollow) == "schema"


def test_10_a_repair_must_keep_what_was_not_broken(with_model):
    columns = {"task_type": "editing", "erroneous_data": GOOD_TRIP | {"seats": 0}}
    session = with_model(TRIP, columns=columns)
    assert judge(session, GOOD_TRIP | {"seats": 7}) == "pass"
    assert outcome(session, GOOD_TRIP | {"name": "Inland"}) == "content"
    assert session.state().data["path"] == "$.name"


def test_10_a_cross_field_error_frees_only_its_fields(with_model):
    broken = GOOD_TRIP | {"end": "2024-04-01"}
    session = with_model(TRIP, columns={"task_type": "editing", "erroneous_data": broken})
    assert judge(session, broken | {"end": "2024-06-01"}) == "pass"
    assert judge(session, broken | {"start": "2024-03-01"}) == "pass"
    assert judge(session, GOOD_TRIP | {"seats": 3}) == "content"


@pytest.mark.parametrize(
    ("notation", "reply"),
    [
        ("json", '{"a": 1, "a": 2}'),
        ("yaml", "a: 1\na: 2"),
        ("yaml", "1: x\n'1': y"),
        ("toml", "a = 1\na = 2"),
        ("xml", "<response><a>1</a><a>2</a></response>"),
    ],
)
def test_11_duplicate_keys_are_refused(notation, reply):
    session = inline({"properties": {"a": {"type": "integer"}}}, notation)
    assert outcome(session, reply) == "parse"
    assert "duplicate" in session.state().data["cause"]


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize(
    ("notation", "reply"),
    [
        *(("json", f'{{"x": {x}}}') for x in ("NaN", "1e999", '"nan"', '" -Infinity"', '"1e999"')),
        ("json", f'{{"x": {"9" * 400}}}'),
        ("json", f'{{"x": "{"9" * 250}e99"}}'),
        ("json", '{"x": "\\u00a0nan"}'),
        ("yaml", "x: .nan"),
        ("toml", "x = inf"),
        ("xml", "<Model><x>1e999</x></Model>"),
        ("xml", "<Model><x>NaN</x></Model>"),
    ],
)
def test_12_numbers_must_be_finite(with_model, notation, reply, strict):
    session = with_model(model_with("x: float"), notation, strict=strict)
    assert outcome(session, reply) in ("parse", "schema")


@pytest.mark.parametrize(
    "change", [{"n": "5"}, {"n": True}, {"flag": "yes"}, {"day": 0}, {"day": "0"}, {"junk": 1}]
)
def test_13_coercions_pass_only_when_strict_is_off(with_model, change):
    source = model_with("n: int", "flag: bool", "day: date")
    answer = {"n": 5, "flag": True, "day": "2024-01-02"} | change
    assert outcome(with_model(source), answer) == "schema"
    assert outcome(with_model(source, strict=False), answer) == "pass"


@pytest.mark.parametrize("reply", ['{"a": 1}', '---\n{"a": 1}\n...', '# yaml\n{"a": 1} # really'])
def test_14_json_does_not_pass_as_yaml(reply):
    assert outcome(inline(True, "yaml"), reply) == "parse"


@pytest.mark.parametrize(
    ("notation", "reply", "cause"),
    [
        ("yaml", "a: &x [1]\nb: *x", "aliases"),
        ("yaml", "- " * 70 + "a", "levels deep"),
        ("json", "[" * 70 + "]" * 70, "levels deep"),
        ("toml", "a." * 70 + "a = 1", "levels deep"),
        ("xml", f"<response>{'<a>' * 70}{'</a>' * 70}</response>", "levels deep"),
        ("xml", '<!DOCTYPE r [<!ENTITY e "x">]><response>&e;</response>', "DOCTYPE"),
        ("json", f'"{"é" * 70_000}"', "KiB"),
        ("json", str([0] * 5001), "values"),
    ],
    ids=lambda value: value[:12],
)
def test_15_aliases_size_and_depth_are_refused(notation, reply, cause):
    session = inline(True, notation)
    assert outcome(session, reply) == "parse"
    assert cause in session.state().data["cause"]


@pytest.mark.parametrize(
    ("reply", "stage"),
    [
        ("\n<THINK></THINK>\n<JSON_output id='a'> 1 </json_OUTPUT>\n", "pass"),
        ("Sure! <think></think><json_output>1</json_output>", "think"),
        ("<think></think><think></think><json_output>1</json_output>", "think"),
        ("<think></think>Here: <json_output>1</json_output>", "container"),
        ("<think></think><json_output>1</json_output> Done.", "container"),
        ("<think></think><json_output>1</json_output><json_output>2</json_output>", "container"),
        ("<think></think><json_outputx>1</json_output>", "container"),
        ("<think></think><yaml_output>1</yaml_output>", "container"),
        ("<think><json_output>1</json_output></think>", "container"),
    ],
)
def test_16_exactly_one_container_with_only_whitespace_around_it(reply, stage):
    assert outcome(inline(True, think="required", containers=["tagged"]), reply) == stage


def edit_real_rows(real, seeds):
    path, replies = real
    for name in dict(replies):
        for seed in seeds:
            config = {"mode": "editing", "error_types": ERROR_TYPES, "max_errors": 2}
            session = play_row(path, name, FORMATS[seed % 4], seed, **config)
            assert judge(session, session.env.case.damage.data) != "pass", (name, seed)
            assert session.solve().solved, (name, seed)


def test_17_editing_starts_valid_and_ends_broken_on_real_rows(real):
    edit_real_rows(real, range(8))


@pytest.mark.slow
def test_17_on_a_hundred_seeds(real):
    edit_real_rows(real, range(100))


def test_17_a_row_that_cannot_be_edited_is_skipped(tmp_path):
    hopeless = model_with("n: int = Field(gt=1, lt=1)")
    path = write_rows(tmp_path, [model_row(hopeless), model_row(TRIP, problem_id="b")])
    sessions = [start(seed, datasets={"d": path}, dataset="d", mode="editing") for seed in (0, 1)]
    assert [session.observation.data["row"] for session in sessions] == ["b", "b"]
    with pytest.raises(BadRequestError, match=r"line 1.*no valid instance"):
        play_row(path, mode="editing")


def test_18_errors_land_on_every_eligible_path(tmp_path):
    path = write_rows(tmp_path, [model_row(TRIP)])
    config = {"mode": "editing", "error_types": ["constraint_error", "enum_error"]}
    sessions = (play_row(path, seed=seed, **config) for seed in range(60))
    hit = Counter(session.state().data["errors"][0]["path"] for session in sessions)
    assert {"$.seats", "$.stops", "$.stops[0].town", "$.stops[0].kind"} <= set(hit)


def test_19_one_builder_serves_every_mode_and_split(with_model):
    def mode(columns, **config):
        return with_model(TRIP, columns=columns, **config).observation.data["mode"]

    assert mode({"task_type": "pydantic_adherance"}) == "generation"
    assert mode({"task_type": "pydantic_adherance"}, mode="editing") == "editing"
    assert mode({"task_type": "editing", "erroneous_data": None}) == "editing"
    assert mode({"task_type": "editing"}, mode="generation") == "generation"
    assert start(split="validation", mode="editing").solve().solved


def test_20_draws_share_no_state(tmp_path):
    path = write_rows(tmp_path, [model_row(TRIP)])
    before = random.getstate()
    first, *others = (play_row(path, notation=name, mode="editing") for name in FORMATS)
    assert random.getstate() == before
    assert all(session.solve().solved for session in (*others, first))
    assert play_row(path, mode="editing").observation == first.observation
    assert [split_of(name) for name in ("a", "11", "d")] == ["train", "validation", "test"]


def test_21_code_comes_only_from_the_operator(tmp_path):
    path = write_rows(tmp_path, [model_row(TRIP)])
    with pytest.raises(BadRequestError, match="no such dataset"):
        start(dataset=str(path))
    with pytest.raises(BadRequestError, match="pydantic_config"):
        start(pydantic_config=TRIP)


def test_21_row_code_is_timed_cached_and_leaves_no_module(with_model, monkeypatch):
    monkeypatch.setattr(row_code, "VALIDATE_SECONDS", 0.05)
    source = model_with(
        "word: str",
        "@field_validator('word')",
        "def slow(cls, word): return re.fullmatch('(a+)+', word) and word",
    )
    session = with_model(source)
    assert session.env.case.schema is with_model(source).env.case.schema
    assert load_model.cache_info().maxsize
    assert not [name for name in sys.modules if name.startswith("stepwire_row_")]
    assert outcome(session, {"word": "a" * 50 + "!"}) == "schema"
    assert "time limit" in session.state().data["cause"]


def test_22_a_validator_that_raises_anything_means_an_invalid_answer(with_model, recwarn):
    source = model_with(
        "n: int",
        "@model_validator(mode='after')",
        "def check(cls, m):",
        "    if m.n < 0: raise ValidationError([{'loc': ('n',)}], model=cls)",
        "    if m.n == 0: raise SystemExit",
        "    return m",
    )
    assert [outcome(with_model(source), {"n": n}) for n in (-1, 0, 1)] == ["schema"] * 2 + ["pass"]
    assert not recwarn


def test_22_a_schema_that_will_not_load_is_an_error_and_never_a_score(with_model, tmp_path):
    with pytest.raises(BadRequestError, match=r"line 1: its source fails with SyntaxError"):
        with_model("class Model(")
    with pytest.raises(ConfigError, match="cannot read"):
        Structured.prepare({"d": str(tmp_path / "absent.jsonl")})
