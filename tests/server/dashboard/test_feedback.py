from playwright.sync_api import expect

from tests.rated import judged, thumbed
from tests.shadowed import shadowed


def test_no_view_calls_chosen_thumbs_a_score(page, dashboard, path):
    thumbed(path, 700, baseline="large", rollout={"stages": [0.5, 0.95]}).close()
    url = dashboard().url
    for view, words in (
        ("overview", "Down per 100"),
        ("policy", "Thumbs against cost"),
        ("learning", "Thumbs-down per 100 replies, over"),
    ):
        page.goto(f"{url}#view={view}")
        expect(page.locator("#main")).to_contain_text(words)
        assert not [word for word in ("Score", "Quality", "expects", "Success") if word in page.inner_text("#main")]
    page.goto(f"{url}#view=releases")
    expect(page.locator(".gap > b").first).to_have_text("Up per 100")


def test_the_judges_sample_is_rated_blind_and_corrected(page, dashboard, path):
    with judged(path, 30) as team:
        first, second = (item.id for item in team.review(2))
        url, card = dashboard().url, page.locator("section.review")
        page.goto(f"{url}#view=review")
        expect(card).to_have_attribute("data-id", first)
        assert not {"small", "large", "gave"} & set(card.inner_text().split())
        page.keyboard.press("r")
        expect(card).to_have_attribute("data-id", second)
        page.reload()
        page.locator(".rated button").click()
        expect(card).to_contain_text("Rated: Right")
        page.keyboard.press("w")
        expect(page.locator(".rated button")).to_contain_text("Wrong")
        assert team.explain(first)["score"] == 0
        page.goto(f"{url}#view=overview")
        expect(page.locator("#main")).to_contain_text("Tasks with both")


def test_policy_shows_a_shadowed_sites_pairs_and_plots_no_guess(page, dashboard, path):
    shadowed(path, 100).close()
    page.goto(f"{dashboard().url}#view=policy")
    expect(page.locator(".proof").first).to_contain_text("small against large")
    assert not [words for words in ("What it expects", "against cost") if words in page.inner_text("#main")]
