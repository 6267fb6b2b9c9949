import shutil

import pytest
from playwright.sync_api import sync_playwright

import dsmr_formal as dsmr

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
RESULTS = {
    "check": (lambda: dsmr.check("hairpin"), ["Costliest decisions", "Most probable crash path"]),
    "comparison": (
        lambda: dsmr.compare(
            dsmr.check("hairpin"),
            dsmr.check("hairpin", dsmr.optimal("hairpin").policy),
            names=["<b>a", "b"],
        ),
        ["Largest differences", "<b>a"],
    ),
    "run": (lambda: dsmr.refine("hairpin", batches=2, episodes=1000), ["The analysis over time"]),
}


@pytest.mark.parametrize(("make", "texts"), RESULTS.values(), ids=RESULTS)
def test_the_page_works_in_a_browser(tmp_path, make, texts):
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if chromium is None:
        pytest.skip("Chromium is not on PATH")
    result = make()
    address = dsmr.report(result, tmp_path).as_uri()
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=QUIET).new_page()
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(address)
        assert page.inner_text("h1") == result.finding()
        assert page.inner_text("pre") == result.record["command"]
        assert all(text in page.inner_text("body") for text in texts)
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")

        heat = next(iter(result.drawings().values()))
        page.locator("rect").first.hover()
        value = next(iter(heat.panels.values()))[0]
        assert page.inner_text("#tip") == f"cell (0, 0): {100 * value:.5g}%"
        assert (requests, errors) == ([address], [])
