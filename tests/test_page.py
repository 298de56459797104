"""Teaching, classifying and reviewing on the page, with a real backbone."""

import io

import pillow_heif
import pytest
import requests
from playwright.sync_api import expect

from tests import browsing
from tests.browsing import (
    PHONE,
    button,
    choose,
    drop,
    file,
    files,
    fits,
    go,
    opened,
    press,
    said,
    shown,
)
from tests.support import class_folders, drawing, encoded, learning, png, serving, wait_for
from tests.test_serving import settle, teach

browser = browsing.browser
MARKUP = "<i>rings</i>"
WATCH_CAMERAS = """
    const open = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
    window.tracks = [];
    navigator.mediaDevices.getUserMedia = async (wanted) => {
        const stream = await open(wanted);
        tracks.push(...stream.getTracks());
        return stream;
    };
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(model := tmp_path_factory.mktemp("page") / "model") as url:
        yield url, model


@pytest.fixture
def url(server):
    """The shared server, which each test leaves empty."""
    yield (url := server[0])
    for label in classes(url):
        assert requests.post(f"{url}/forget", json={"label": label}).ok
    groups = requests.get(f"{url}/inbox").json()
    if ids := [image["id"] for group in groups for image in group["images"]]:
        assert requests.post(f"{url}/inbox/dismiss", json={"ids": ids}).ok


@pytest.fixture
def page(browser, url):
    with opened(browser, url, "teach") as page:
        yield page


def classes(url):
    return requests.get(f"{url}/classes").json()


def holds(url, wanted):
    wait_for(lambda: classes(url) == wanted, 30)


def teach_on(page, label, chosen):
    page.get_by_label("Name of the class").fill(label)
    choose(page, chosen)


def lesson(page, summary):
    expect(newest := page.locator(".lesson").first).to_contain_text(summary)
    return newest


def test_a_bad_file_stops_nothing_and_a_slip_makes_no_class(page, url):
    chosen = files("dots", range(20))
    chosen.insert(3, file("torn.png", png("dots")[:90]))
    teach_on(page, "dots", chosen)
    card = lesson(page, "21 files: 20 learned, 1 refused")
    expect(card.locator(".account li", has_text="torn.png").first).to_contain_text("damaged")
    shown(card.locator("img"))
    fits(page, "teach")

    teach_on(page, "Dost", files("dots", [0, 20]))
    press(page.locator("dialog"), "Use")
    press(lesson(page, "2 files: 1 already known, 1 learned"), "Undo")
    holds(url, {"dots": 20})

    teach_on(page, "spots", files("dots", range(20)))
    press(card := lesson(page, "20 left in another class"), "Move them here")
    expect(page.locator("dialog")).to_contain_text("all of its images, so the class goes")
    assert classes(url) == {"dots": 20}
    press(page.locator("dialog"), "Move")
    holds(url, {"spots": 20})
    press(card, "Undo")
    holds(url, {"dots": 20})


def test_a_dropped_folder_shows_its_progress_and_accounts_for_every_file(page, url, tmp_path):
    root = class_folders(tmp_path / "shoot", seeds=range(3))
    for seed in range(3):  # too large to go together
        (root / f"dots/{seed}.png").write_bytes(png("dots", seed).ljust(9 * 2**20, b"\0"))
    (root / "dots/.DS_Store").write_text("clutter")
    (root / "notes.txt").write_text("in no class")
    held, questions = [], []
    page.route("**/learn?*", lambda route: held.append(route), times=1)
    page.on("dialog", lambda dialog: (questions.append(dialog.type), dialog.dismiss()))
    drop(page, root)
    expect(page.locator(".plan li")).to_contain_text(["dots", "In no class", "stripes"])
    fits(page, "folder")
    press(page.locator("dialog"), "Teach")
    expect(lesson(page, "Sending").locator("progress")).to_be_visible()
    wait_for(lambda: page.wait_for_timeout(20) or held)
    page.evaluate("location.reload()")
    wait_for(lambda: page.wait_for_timeout(20) or questions == ["beforeunload"])
    held[0].abort()
    press(lesson(page, "8 files: 2 skipped, 1 failed, 5 learned"), "Try the failed again")
    lesson(page, "8 files: 2 skipped, 6 learned").get_by_text("Every file").click()
    expect(page.locator("details li")).to_have_count(8)
    assert classes(url) == {"dots": 3, "stripes": 3}


def test_every_file_gets_a_card_with_evidence_and_strangers_wait_in_the_inbox(page, url):
    for kind, label in (("dots", "dots"), ("stripes", "stripes"), ("rings", MARKUP)):
        teach(url, kind, range(12), label)
    settle(url)
    go(page, "classify")
    pillow_heif.from_pillow(drawing("rings", 3)).save(heic := io.BytesIO())
    tiff = encoded(drawing("dots", 3), "TIFF")
    choose(page, [file("a.heic", heic.getvalue()), file("b.tiff", tiff), file("c.png", b"text")])
    cards = page.locator("main .cards > li")
    expect(cards.locator(".file")).to_have_text(["a.heic", "b.tiff", "c.png"])
    expect(cards.nth(2)).to_contain_text("not an image")
    for card, label in ((cards.nth(0), MARKUP), (cards.nth(1), "dots")):
        expect(card.locator("h2")).to_have_text(label)
        expect(card.locator(".evidence bdi").first).to_have_text(label)
        expect(card.locator(".marks")).to_contain_text("Novelty")
        expect(card.locator(".heat canvas")).to_be_visible()
        shown(card.locator(".pair img"))
    assert not page.locator("main i").count()
    fits(page, "classify")

    cards.nth(1).get_by_label("Right label").fill("waves")
    page.keyboard.press("Enter")
    press(page.locator("dialog"), "Cancel")
    choose(page, files("checks", range(3)))
    expect(cards.first.locator("h2")).to_have_text("Unknown")
    expect(cards.first).to_contain_text("In the inbox")
    expect(cards.nth(4).get_by_label("Right label")).to_have_value("waves")
    choose(page, [file(f"{n}.txt", b"text") for n in range(210)])
    expect(button(page, "No answer")).to_have_text("No answer 211")
    expect(button(page, "Show more")).to_contain_text("196 not shown")

    go(page, "inbox")
    page.reload()  # they wait in the store
    group = page.locator(".group", has=button(page, "checks0.png"))
    shown(group.locator("img"))
    fits(page, "inbox")
    size = group.locator(".tile").count()
    press(group, "checks1.png")
    group.get_by_label("Name of the class").fill("checks")
    page.keyboard.press("Enter")
    wait_for(lambda: classes(url).get("checks") == size - 1)
    press(said(page, "from the inbox"), "Undo")
    expect(button(page, "checks0.png")).to_be_visible()
    assert "checks" not in classes(url)
    press(group, "Dismiss")
    expect(page.locator("dialog")).to_contain_text("cannot be undone")
    press(page.locator("dialog"), "Dismiss")
    expect(button(page, "checks0.png")).to_be_hidden()


def test_what_is_on_show_does_not_outlive_the_model_that_it_came_from(page, url, server, cli):
    go(page, "classify")
    choose(page, files("rings", [40]))
    expect(cards := page.locator(".answer")).to_contain_text("The model has no class yet")
    go(page, "inbox")
    expect(page.locator(".group")).to_have_count(1)
    teach(url, "rings", [40])  # by someone else
    press(page, "group again")
    expect(page.get_by_text("Nothing waits")).to_be_visible()
    go(page, "classify")
    expect(cards).to_have_count(1)
    cli("rollback", requests.get(f"{url}/status").json()["version"], "--model", server[1])
    expect(cards).to_have_count(0)


def test_a_review_can_be_worked_down(page, url):
    for kind in ("dots", "stripes"):
        teach(url, kind, range(12))
    teach(url, "dots", [20], "stripes")
    teach(url, "stripes", [21], "dots")
    teach(url, "rings", [0])
    go(page, "review/confusions")
    expect(page.locator(".confusion", has_text="dots is taken for stripes")).to_be_visible()
    shown(page.locator(".confusion img"))
    fits(page, "confusions")
    go(page, "review/needs")
    expect(page.locator(".need", has_text="rings")).to_be_visible()
    fits(page, "needs")
    go(page, "review")
    wrong, right = (page.locator(".suspect", has_text=n) for n in ("dots20.png", "stripes21.png"))
    expect(wrong.locator("h3")).to_have_text(["Labelled stripes", "Looks like dots"])
    expect(wrong).to_contain_text("Doubt")
    for side in wrong.locator(".side").all():
        shown(side.locator("img"))
    fits(page, "review")
    button(wrong, "Move it here").dblclick()
    expect(wrong).to_contain_text("Moved from")
    press(right, "The label is right")
    expect(right.get_by_role("status")).to_have_text("The label is right")
    assert classes(url) == {"dots": 14, "stripes": 12, "rings": 1}
    press(page, "Look again")
    expect(wrong.or_(right)).to_have_count(0)


def test_a_camera_that_is_refused_started_twice_and_unplugged(page, url):
    page.set_viewport_size(PHONE)
    page.evaluate(f"() => {{ {WATCH_CAMERAS} }}")
    press(page, "Use the camera")
    refusal = said(page, "not allowed to use the camera")
    page.context.grant_permissions(["camera"])
    button(page, "Use the camera").evaluate("(button) => { button.click(); button.click() }")
    press(page, "Stop the camera")
    expect(refusal).to_be_hidden()
    assert page.evaluate("tracks.map((track) => track.readyState)") == ["ended"]

    page.get_by_label("Name of the class").fill("green")
    press(page, "Use the camera")
    expect(video := page.locator("video")).to_have_js_property("readyState", 4)
    shutter = button(page, "Hold to teach")
    expect(video).to_be_in_viewport(ratio=0.99)
    expect(shutter).to_be_in_viewport(ratio=0.99)
    shutter.focus()
    page.keyboard.down("Space")
    wait_for(lambda: page.wait_for_timeout(20) or classes(url).get("green", 0) > 1)
    page.keyboard.up("Space")
    images = requests.get(f"{url}/images?label=green").json()
    assert len({image["metadata"]["group"] for image in images}) == 1
    fits(page, "camera")

    page.evaluate("tracks.at(-1).enabled = false")  # it now gives black frames
    black = page.locator("#messages li", has_text="all black")
    wait_for(lambda: page.keyboard.press("Space", delay=100) or black.count())
    page.evaluate("tracks.at(-1).stop()")  # unplugged, and the browser is yet to say so
    page.keyboard.press("Space")
    said(page, "gives no picture")
    page.evaluate("tracks.at(-1).dispatchEvent(new Event('ended'))")
    said(page, "was disconnected")
    said(page, "gives no picture")  # messages do not replace one another
    expect(shutter).to_be_hidden()


def test_teaching_through_a_running_learner(page, url, server, topic):
    with learning(topic, server[1], backbone=None):
        expect(page.locator("#learner")).to_have_text("Learner running")
        teach_on(page, "checks", [file("bad.png", b"text"), *files("checks", range(30, 33))])
        shown(lesson(page, "4 files: 1 refused, 3 learned").locator("img"))
        go(page, "activity")
        expect(page.locator("main")).to_contain_text(f"Changes go through {topic}")
        press(page.locator(".log"), "Undo")
        holds(url, {})
    expect(page.locator("#learner")).to_have_text("Learning directly")


def test_a_tuned_model_shows_what_it_accepts_and_its_alarms(page, url, server, cli):
    """Last, since the tuning outlives the classes."""
    for kind in ("dots", "stripes"):
        teach(url, kind, range(40))
    cli("tune", "--model", server[1], "--precision", 0.8, "--normal", "dots", "--false-alarms", 0.3)
    wait_for(lambda: requests.post(f"{url}/predict", png("dots")).json()["alarm"] is not None)
    go(page, "classify")
    choose(page, files("dots", [0]) + files("checks", [0]))
    normal, strange = page.locator(".marks").first, page.locator(".marks").last
    expect(normal.locator("li")).to_contain_text(["No alarm", "Accepted", "Novelty"])
    expect(strange.locator("li")).to_contain_text(["Alarm", "Not sure enough", "Novelty"])
