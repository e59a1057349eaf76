"""The manual's Python runs as written, and its links lead somewhere.

Pages that need more than a server have their own tests, which `ELSEWHERE` names.
"""

import ast
import asyncio
import inspect
import re
from pathlib import Path

import pytest

from stepwire import ToolCall
from stepwire.v1.environment_pb2 import ErrorReason

PAGES = [Path("README.md"), *sorted(Path("docs").glob("*.md"))]
ELSEWHERE = {
    "cluster.md": "tests/cluster",
    "environments.md": "tests/authoring",
    "evaluation.md": "tests/records",
    "records.md": "tests/records",
    "rollouts.md": "tests/rollout",
    "trainers.md": "tests/adapters",
}


def snippets(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


async def ask_model(system_prompt, task):
    return "<think></think>A scripted reply."


@pytest.mark.parametrize(
    "page", [page for page in PAGES if snippets(page) and page.name not in ELSEWHERE], ids=str
)
async def test_python_snippets_run(page, server, client, start_server, capsys):
    if page.name == "hosting.md":
        server = start_server("--no-installed", "--env", "gymnasium:CartPole-v1")
    for snippet in snippets(page):
        source = snippet.replace("localhost:50051", server.address)
        source = source.replace("Client()", f"Client({server.address!r})")
        source = source.replace("Source(", f"Source(address={server.address!r}, ")
        code = compile(source, page, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        names = {"client": client, "ToolCall": ToolCall, "ask_model": ask_model}
        if code.co_flags & inspect.CO_COROUTINE:
            await eval(code, names)
        else:
            await asyncio.to_thread(exec, code, names)
    if page.name == "README.md":
        assert capsys.readouterr().out.splitlines()[-1] == "1.0"


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for path, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


def test_the_protocol_page_covers_every_error_reason():
    page = Path("docs/protocol.md").read_text()
    reasons = [name.removeprefix("ERROR_REASON_") for name in ErrorReason.keys()[1:]]
    assert [reason for reason in reasons if f"`{reason}`" not in page] == []
