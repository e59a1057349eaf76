"""The pages that read the store: episodes, the leaderboard and statistics."""

from itertools import groupby

from fastapi import APIRouter, Request, Response

from stepwire_service.web.guards import PAGES
from stepwire_service.web.pages.charts import bar_axis
from stepwire_service.web.pages.login import Reader
from stepwire_service.web.pages.rendering import render

router = APIRouter(prefix=PAGES)

_PAGE_SIZE = 50
_OUTCOMES = {
    "solved": (True, None),
    "unsolved": (False, True),
    "abandoned": (None, False),
}


@router.get("/episodes")
async def episodes(
    request: Request,
    visitor: Reader,
    env: str = "",
    task: str = "",
    model: str = "",
    outcome: str = "",
    after: str = "",
) -> Response:
    solved, finished = _OUTCOMES.get(outcome, (None, None))
    page = await visitor.records.page(
        env=env,
        task=task or None,
        model=model or None,
        solved=solved,
        finished=finished,
        size=_PAGE_SIZE,
        token=after,
    )
    served = [info.name for info in await visitor.client.environments()]
    return render(
        request,
        "episodes.html",
        page=page,
        envs=list(dict.fromkeys(filter(None, [*served, env]))),
        outcomes=list(_OUTCOMES),
        chosen={"env": env, "task": task, "model": model, "outcome": outcome},
    )


@router.get("/leaderboard")
async def leaderboard(request: Request, visitor: Reader, env: str = "", task: str = "") -> Response:
    boards = await visitor.records.leaderboard(limit=1)
    matching = [each for each in boards if env in ("", each.env) and task in ("", each.task)]
    board = axis = None
    if matching:
        busiest = max(matching, key=lambda each: each.episodes)
        found = await visitor.records.leaderboard(env=busiest.env, task=busiest.task)
        board = found[0] if found else None
    if board:
        scores = [model.score for model in board.models]
        edges = (edge for score in scores for edge in (score.mean, score.low, score.high))
        axis = bar_axis([1, *edges])
    return render(request, "leaderboard.html", boards=boards, board=board, axis=axis)


@router.get("/stats")
async def statistics(request: Request, visitor: Reader) -> Response:
    totals = await visitor.records.statistics()
    ordered = sorted(totals.tasks, key=lambda row: (row.env, -row.env_version, row.task))
    sections = []
    for (env, version), group in groupby(ordered, lambda row: (row.env, row.env_version)):
        rows = list(group)
        scores = bar_axis([1, *(row.mean_score for row in rows)])
        sections.append((env, version, rows, scores, bar_axis(row.mean_steps for row in rows)))
    return render(
        request,
        "statistics.html",
        totals=totals,
        sections=sections,
        shares=bar_axis([1]),
        failures=bar_axis(failing.count for failing in totals.failing_actions),
    )
