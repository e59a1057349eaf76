"""The pages as a person meets them, on a server that has played real episodes."""

import re

import pytest
from playwright.async_api import expect

from stepwire import AsyncClient, Episode, ToolCall
from stepwire.records import AsyncRecords
from stepwire.rollout import RandomPolicy, play
from stepwire_service.runtime.reference import ReferencePolicy
from tests.web.helpers import ALICE, SCRIPT, WebServer, solution

PICTURE = '"><img src=x onerror="window.ran = true">'


@pytest.fixture(scope="module")
async def played():
    """A server of its own, and the session of an icu episode on it."""
    with WebServer() as server:
        async with AsyncClient(server.address) as client:
            for env, configs in {
                "icu": [{}, {"difficulty": "hard"}],
                "dataops": [{"task": "cleaning"}, {"task": "pii_masking"}],
            }.items():
                for policy in (RandomPolicy(), ReferencePolicy(env)):
                    for episode in (
                        Episode(env, n, config) for n in range(6) for config in configs
                    ):
                        assert not (await play(client, episode, policy)).failed
            for name in (SCRIPT, PICTURE, "<script>"):
                async with client.reset("dataops", config={"task": "cleaning"}, model=name) as odd:
                    for action in [ToolCall(name, {name: name})] * 20 + [name, ToolCall("submit")]:
                        await odd.step(action)
            shock = Episode("icu", 2, {"clusters": ["septic_shock"]})
            rollout = await play(client, shock, ReferencePolicy("icu"))
            await client.reset("echo", model=SCRIPT)
        server.icu_session = rollout.session_id
        yield server


@pytest.mark.parametrize(
    ("scheme", "width"), [("light", 1200), ("dark", 1200), ("light", 390)], ids=str
)
async def test_every_page_fits_and_loads_only_from_its_server(
    played, tab, photograph, scheme, width
):
    loaded = []
    tab.on("response", lambda response: loaded.append((response.url, response.status)))
    await tab.emulate_media(color_scheme=scheme)
    await tab.set_viewport_size({"width": width, "height": 916})
    for name, path in {
        "environments": "/",
        "environment": "/ui/environment?env=dataops",
        "live": "/ui/live",
        "episodes": "/ui/episodes",
        "leaderboard": "/ui/leaderboard?env=icu&task=mixed",
        "statistics": "/ui/stats",
        "replay": f"/ui/replay?session={played.icu_session}",
        "start": "/ui/play?env=icu",
    }.items():
        await tab.goto(played.url + path)
        await photograph(f"{name}-{scheme}-{width}")
        assert await tab.locator("html").evaluate("page => page.scrollWidth") <= width, name
        background = await tab.evaluate("getComputedStyle(document.body).backgroundColor")
        assert (int(re.search(r"\d+", background)[0]) < 128) == (scheme == "dark")
    assert all(url.startswith(played.url) and status < 400 for url, status in loaded), loaded


async def test_a_model_named_script_is_shown_as_text(played, tab, photograph):
    async def shows(text):
        await expect(tab.locator("main")).to_contain_text(text)
        assert await tab.locator("main :is(script, img)").count() == 0
        assert await tab.evaluate("window.ran") is None

    for name in ("<script>", SCRIPT, PICTURE):
        await tab.goto(f"{played.url}/ui/leaderboard?env=dataops&task=cleaning")
        await shows(name)
        await photograph("script-leaderboard")
        await tab.locator("#models").get_by_text(name, exact=True).click()
        await expect(tab.get_by_label("Model")).to_have_value(name)
        await tab.locator("tbody a").click()
        await expect(tab.locator("#step-21 .argument")).to_have_text(name)
        await shows(name)
    for path in ("/ui/stats", "/ui/live"):
        await tab.goto(played.url + path)
        await shows(SCRIPT)


async def test_an_icu_replay_plots_vitals_and_gives_each_step_its_credit(played, tab, photograph):
    await tab.goto(f"{played.url}/ui/replay?session={played.icu_session}")
    async with AsyncClient(played.address) as client:
        record = await AsyncRecords(client).of_session(played.icu_session)
        grade = await client.grade(record.episode, credit=True)
    best = max(grade.credit, key=lambda credit: credit.effect["score"])
    await tab.locator(f".plot.credit a[href='#step-{best.index}'] rect").click()
    await expect(tab.locator(".step:target")).to_contain_text(f"credit +{best.effect['score']:.3f}")
    await photograph("steps")
    await expect(tab.locator("article.step")).to_have_count(grade.steps)
    await expect(tab.locator(".plot.blood-pressure polyline")).to_have_count(3)
    assert (await tab.locator(".plot.heart-rate polyline").bounding_box())["width"] > 200


async def test_an_episode_is_solved_by_hand(played, tab, photograph):
    await tab.goto(played.url)
    await tab.get_by_role("link", name="pipeline_repair").click()
    await tab.get_by_label("Seed").fill("7")
    await tab.get_by_role("button", name="Start").click()
    for number, action in enumerate(solution("pipeline_repair", seed=7)[0], 1):
        await expect(tab.locator("aside h2")).to_contain_text(f"Step {number} ")
        await photograph("play")
        form = tab.locator("aside details", has=tab.locator(f"[name=tool][value={action.name}]"))
        if await form.get_attribute("open") is None:
            await form.locator("summary").click()
        for argument, value in action.arguments.items():
            await form.locator(f"[name='argument.{argument}']").fill(value)
        await form.get_by_role("button").click()
    await expect(tab.locator("#score")).to_have_text("1.000")
    await tab.get_by_role("link", name="Leaderboard").click()
    await tab.get_by_role("link", name="pipeline_repair").click()
    await expect(tab.locator("#best tbody")).to_contain_text("by hand")


async def test_icu_orders_are_placed_with_menus_numbers_and_the_keyboard(played, tab, photograph):
    await tab.goto(f"{played.url}/ui/play?env=icu")
    await tab.get_by_label("Seed").fill("3")
    await tab.get_by_role("button", name="Start").click()
    await tab.locator("summary", has_text="give_fluid").click()
    await tab.locator("[name='argument.fluid']").select_option("lactated_ringers")
    await tab.locator("[name='argument.volume_ml']").fill("500")
    await tab.keyboard.press("Control+Enter")
    await expect(tab.locator("#step-1 .seen")).to_contain_text(re.compile("Ordered.*500"))
    await photograph("play-icu")


async def test_the_live_page_follows_the_server_by_itself(played, tab, photograph):
    await tab.goto(f"{played.url}/ui/live")
    async with AsyncClient(played.address) as client, client.reset("echo", model="new") as session:
        for _ in range(77):
            await session.step(ToolCall("echo", {"message": "hi"}))
        row = tab.locator("tr", has=tab.get_by_text("new", exact=True))
        await expect(row).to_contain_text("77", timeout=60_000)
        await photograph("live")
        await tab.context.set_offline(True)
        await expect(tab.locator("#stale")).to_be_visible(timeout=60_000)


async def test_the_example_is_copied(played, tab):
    await tab.context.grant_permissions(["clipboard-read", "clipboard-write"])
    await tab.goto(f"{played.url}/ui/environment?env=echo")
    await tab.get_by_role("button", name="Copy").click()
    await expect(tab.get_by_role("button", name="Copied")).to_be_visible()
    assert f"Client('{played.address}')" in await tab.evaluate("navigator.clipboard.readText()")


async def test_signing_in_returns_to_the_page_and_hides_the_cookie(guarded, tab, photograph):
    await tab.goto(f"{guarded.url}/ui/stats")
    await photograph("sign-in")
    await tab.get_by_label("Token").fill(ALICE)
    await tab.keyboard.press("Enter")
    await expect(tab.locator("h1")).to_have_text("Statistics")
    assert await tab.evaluate("document.cookie") == ""
    await tab.get_by_role("button", name="Sign out").click()
    await expect(tab.locator("h1")).to_have_text("Sign in")


async def test_another_sites_page_can_neither_post_here_nor_borrow_a_name(played, tab):
    form = f'<form method="post" action="{played.url}/reset"><button>Go</button></form>'
    await tab.route(
        "http://other.example/", lambda it: it.fulfill(body=form, content_type="text/html")
    )
    await tab.goto("http://other.example/")
    async with tab.expect_response(f"{played.url}/reset") as posted:
        await tab.get_by_role("button").click()
    assert (await posted.value).status == 403
    rebound = await tab.goto(played.url.replace("127.0.0.1", "other.example") + "/ui")
    assert rebound.status == 403
