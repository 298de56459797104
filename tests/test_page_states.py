"""The page's galleries, and each state that a server can be in. No backbone is needed."""

import os
import re
from contextlib import ExitStack
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from srda import Model
from tests import browsing
from tests.browsing import button, fits, go, opened, press, said, shown
from tests.support import (
    EXTERNAL,
    catch_up,
    learning,
    png,
    record,
    records,
    send,
    serving,
    wait_for,
)

browser = browsing.browser
TOKEN = "sixteen-letters-é"


def photographs(seed, count):
    return [replace(each, source=f"shelf/{each.id}.jpg") for each in records(seed, count)]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    model = Model(tmp_path_factory.mktemp("galleries"), backbone=EXTERNAL)
    with serving(model.store.location) as url:
        yield url, model


@pytest.fixture
def taught(server):
    """Three classes of 110."""
    _, model = server
    model.editor.decide(photographs(model.store.manifest().version, 330))
    yield model
    for label in model.classes:
        model.forget(label)


@pytest.fixture
def page(browser, server, taught):
    with opened(browser, server[0], "classes/c0") as page:
        expect(page.locator(".pager")).to_contain_text("1–60 of 110")
        yield page


def select(page, at, **options):
    page.locator(".grid input").nth(at).click(**options)


def test_paging_searching_and_changing_many_by_mouse_and_keyboard(page, taught):
    press(page, "Older")
    expect(page.locator(".pager")).to_contain_text("61–110 of 110")
    name = page.locator(".grid .caption").last.inner_text()
    page.get_by_label("Search").fill(name.upper())
    expect(page.locator(".grid .caption")).to_have_text([name])
    page.get_by_label("Search").fill("")
    expect(page.locator(".tile")).to_have_count(60)

    select(page, 0)
    button(page, "Remove").dblclick()
    message = said(page, "removed from")
    expect(page.locator(".pager")).to_contain_text("of 109")
    assert taught.classes["c0"] == 109
    press(message, "Undo")
    said(page, "Undo, 1 image: learned")
    expect(page.locator(".pager")).to_contain_text("of 110")

    select(page, 1)
    select(page, 5, modifiers=["Shift"])
    fits(page, "gallery")
    page.get_by_label("Another class").fill("C1")
    page.keyboard.press("Enter")
    expect(page.locator("dialog")).to_contain_text("There is no class")
    page.keyboard.press("Enter")
    said(page, "5 images: moved")
    assert taught.classes == {"c0": 105, "c1": 115, "c2": 110}

    expect(page.locator(".tile:focus")).to_have_count(1)
    for key in ("ArrowRight", "Space", "ArrowDown", "Space", "Delete"):
        page.keyboard.press(key)
    said(page, "2 images: removed")
    page.keyboard.press("Control+z")
    said(page, "Undo, 2 images: learned")
    taught.rename("c0", "elsewhere")
    page.keyboard.press("Control+z")
    said(page, "cannot be undone")
    assert taught.classes == {"elsewhere": 105, "c1": 115, "c2": 110}


def test_a_stream_takes_away_neither_typing_nor_focus_nor_the_images_on_show(page, taught):
    select(page, 0)
    first = page.locator(".tile").first.element_handle()
    (field := page.get_by_label("Another class")).press_sequentially("half-ty")
    taught.submit(photographs(1000, 9))
    expect(button(page, "Show new images")).to_be_visible()
    expect(field).to_be_focused()
    expect(field).to_have_value("half-ty")
    assert first.evaluate("(tile) => tile === document.querySelector('.tile')")
    taught.forget("c0")
    expect(page.get_by_text("This class is gone")).to_be_visible()
    expect(page.locator("main button:visible")).to_have_count(0)


def test_a_rename_can_be_undone_and_a_fold_or_a_deletion_asks_first(page, taught):
    def rename(to):
        press(page, "Rename")
        page.get_by_label("New name").fill(to)
        page.keyboard.press("Enter")

    rename("a/b #1")
    expect(page.locator("main h1")).to_have_text("a/b #1")
    press(said(page, "Rename"), "Undo")
    wait_for(lambda: "c0" in taught.classes)
    go(page, "classes")
    expect(page.locator(".covers strong")).to_have_text(["c0", "c1", "c2"])
    fits(page, "classes")
    page.get_by_role("link", name="c0").click()
    rename("c1")
    expect(dialog := page.locator("dialog")).to_contain_text(re.compile("mixed.*cannot be undone"))
    assert len(taught.classes) == 3
    press(dialog, "Fold")
    expect(page.locator("main h1")).to_have_text("c1")

    press(page, "Delete")
    expect(dialog).to_contain_text("220 images will be erased")
    taught.rename("c2", "c1")  # by someone else
    press(dialog, "Delete")
    said(page, "look at it again")
    assert taught.classes == {"c1": 330}


def test_with_the_learner_stopped_a_change_is_shown_to_wait(browser, model, topic):
    bad = [record([0.0], "c0", source=f"short/{n}.jpg") for n in range(55)]
    send(topic, [*photographs(0, 9), *bad])
    catch_up(topic, model)
    with serving(model, "--topic", topic) as url, opened(browser, url, "classes/c0") as page:
        expect(page.locator("#notices")).to_contain_text("The learner is stopped")
        select(page, 0)
        press(page, "Remove")
        said(page, "queued, not applied yet")
        expect(page.locator(".tile")).to_have_count(3)
        go(page, "activity")
        page.reload()
        expect(page.locator(".queued li")).to_have_count(1)
        expect(page.locator(".figures div", has_text="Lag")).to_have_text(re.compile("Lag[1-9]"))
        fits(page, "activity")
        go(page, "review/rejected")
        expect(page.locator(".pager")).to_contain_text("1–50 of 55")
        send(topic, [replace(records(5, 1)[0], source="short/7.jpg")])
        with learning(topic, model):
            said(page, "removed from")
            expect(page.locator("#notices li")).to_have_count(0)
            expect(page.locator("#queued-count")).to_be_hidden()
            wait_for(lambda: Model(model).store.manifest().images == 9)
        press(page, "Look again")
        expect(page.locator(".pager")).to_contain_text("1–50 of 54")  # the repaired file has left
        fits(page, "rejected")


def test_a_token_read_only_a_pin_and_a_server_that_goes(browser, model):
    taught = Model(model, backbone=EXTERNAL)
    taught.submit([replace(each, picture=png("dots")) for each in photographs(0, 9)])
    flags = "--read-only", "--snapshot", taught.store.manifest().version
    server = serving(model, *flags, env=os.environ | {"SRDA_TOKEN": TOKEN})
    with ExitStack() as stack, opened(browser, stack.enter_context(server), "teach") as page:

        def sign_in(token):
            page.get_by_label("Token").fill(token)
            page.keyboard.press("Enter")

        sign_in(f"“{TOKEN}”")
        expect(page.get_by_role("alert")).to_contain_text("not this server's token. Leave out")
        fits(page, "sign-in")
        sign_in(TOKEN)
        expect(page.locator("#notices li")).to_contain_text(["read-only", "pinned snapshot"])
        expect(page.get_by_text("token")).to_have_count(1)  # in the form, which is hidden
        expect(page.locator("#sign-in")).to_be_hidden()
        page.get_by_role("link", name="c0").click()
        expect(page.locator(".tile")).to_have_count(3)
        shown(page.locator(".tile img"))
        expect(page.locator(".edit:visible")).to_have_count(0)
        press(page, "Sign out")
        expect(page.locator("#sign-in")).to_be_visible()
        expect(page.locator(".tile")).to_have_count(0)
        sign_in(TOKEN)
        expect(page.locator(".tile")).to_have_count(3)
        stack.close()
        expect(page.locator("#notices")).to_contain_text("The server does not answer")


def test_an_export_is_announced_and_offers_only_what_it_can_do(browser, model, tmp_path, cli):
    Model(model, backbone=EXTERNAL).submit(photographs(0, 9))
    cli("export", tmp_path / "export", "--model", model)
    with serving(tmp_path / "export") as url, opened(browser, url, "classes/c0") as page:
        expect(page.locator("#notices")).to_contain_text("is an export")
        expect(page.locator("nav a:visible")).to_contain_text(["Classify", "Classes", "Activity"])
        expect(page.locator("nav a:visible")).to_have_count(3)
        expect(page.locator(".covers .count")).to_have_text(["3 images"] * 3)
