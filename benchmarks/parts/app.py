"""An app with eight prompts behind a real gateway: what is saved, what each prompt loses, and where the ratings go."""

from collections import Counter
from statistics import fmean

from benchmarks.bench import Section
from benchmarks.page import signed, table
from benchmarks.rating import WAYS
from benchmarks.support_app.app import SupportApp
from benchmarks.support_app.jobs import BASELINE, PRICES
from benchmarks.support_app.passes import PACE, fixed_pass, gateway_pass
from benchmarks.support_app.simulated import JUDGE_BIAS, JUDGE_MISSES

POOR_SITES = ("chinese", "help", "refunds")  # where every cheaper model is far worse
POOR_SITE_LOSS, SITE_LOSS = 1, 3  # the targets, in points

METHOD = """\
A support app sends {jobs:,} jobs from eight prompts through a real gateway, and names no site or task type. The
gateway has `baseline = "{baseline}"` and `shadow = true`.

- **Recorded:** `math` replays [zeroeval's](#the-recorded-sets) GSM8K answers and scores, after made-up working, and
  has no judge. `hebrew` and `chinese` replay [wmt23-mqm's](#free-form-replies) translations, with people's scores
  and GPT-4's.
- **Simulated:** `intent` is a label, `tickets` is JSON with free text, and `help` is streamed prose. `orders` and
  `refunds` are tool loops, in which only the final reply can be wrong. On these five the judge misses {misses:.0%}
  of the errors, and gives the cheaper models {bias:.0f} points more.
- **Also simulated:** token counts and prices. A million tokens cost {prices}. The judge pays the lowest price. A
  blind rater gives people's scores to at most {pace.ratings} pairs every {pace.every} jobs, and {pace.most} in all.

Costs are shares of the baseline's bill for the same jobs, over {seeds} passes. The best fixed agent is the cheapest
that meets the targets for losses, chosen in hindsight. Both its columns cover all jobs.
Runs differ by about five points."""

LOSSES = """\
**Each site's loss** is in points below the baseline, by people's scores, with the worst seed's in brackets."""


def measure(bench):
    app = SupportApp(bench)
    ours = {way: [gateway_pass(app.jobs, seed, judged=judged) for seed in bench.seeds] for way, judged in WAYS.items()}
    alone = {model: fixed_pass(app.jobs, dict.fromkeys(app.sites, model)) for model in PRICES}
    best, by_site = _best(alone, app.sites), {site: _best(alone, [site]) for site in app.sites}
    costs = [
        *(_cost_row(f"whonext, with {way}", passes) for way, passes in ours.items()),
        _cost_row(f"The best fixed agent: `{best}`", [alone[best]]),
        _cost_row("The best fixed agent for each site", [fixed_pass(app.jobs, by_site)]),
        ["Target", "80%", "65%", PACE.most],
    ]
    method = METHOD.format(
        jobs=len(app.jobs),
        baseline=BASELINE,
        misses=JUDGE_MISSES,
        bias=100 * JUDGE_BIAS,
        prices=", ".join(f"${price:.2f} on `{model}`" for model, price in PRICES.items()),
        pace=PACE,
        seeds=len(bench.seeds),
    )
    blocks = [
        method,
        table(["Who chooses", "Whole pass", "Last quarter", "Ratings"], costs),
        LOSSES,
        _losses_table(app, ours, alone, by_site),
        _ratings_table(app, ours),
    ]
    return Section("An app with eight prompts", "recorded and simulated", blocks)


def _allowed_loss(site):
    return POOR_SITE_LOSS if site in POOR_SITES else SITE_LOSS


def _best(alone, sites):
    enough = [model for model in PRICES if all(alone[model].losses[site] < _allowed_loss(site) for site in sites)]
    return min(enough, key=PRICES.get)


def _cost_row(name, passes):
    cost, late = fmean(each.cost for each in passes), fmean(each.last_quarter for each in passes)
    return [name, f"{cost:.0%}", f"{late:.0%}", f"{fmean(each.ratings.total() for each in passes):.0f}"]


def _losses_table(app, ours, alone, by_site):
    jobs, cheaper = Counter(job.site for job in app.jobs), [model for model in PRICES if model != BASELINE]

    def row(site):
        losses = [[each.losses[site] for each in passes] for passes in ours.values()]
        return [
            f"`{site}`",
            f"`{by_site[site]}`",
            f"{jobs[site]:,}",
            *(_points(alone[model].losses[site]) for model in cheaper),
            *(f"{_points(fmean(each))} ({_points(max(each))})" for each in losses),
            _allowed_loss(site),
        ]

    headings = ["Site", "Best fixed agent", "Jobs", *(f"Always `{model}`" for model in cheaper)]
    return table([*headings, *(f"With {way}" for way in ours), "Target"], map(row, app.sites), text_columns=2)


def _ratings_table(app, ours):
    rows = [
        [f"With {way}", *(f"{fmean(each.ratings[site] for each in passes):.0f}" for site in app.sites)]
        for way, passes in ours.items()
    ]
    return table(["Ratings used", *(f"`{site}`" for site in app.sites)], rows)


def _points(loss):
    return signed(loss).removeprefix("+")
