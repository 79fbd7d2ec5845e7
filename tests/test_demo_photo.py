"""`regctl demo` on a real photo of everyday objects, with a round of each game in Chromium."""

import json

import pytest
from browser_helpers import get_screen_point, launch_chromium, open_page, run_server
from playwright.sync_api import expect

import regctl
from appliance.vision.image_io import read_image

pytestmark = pytest.mark.real_time


def test_both_games_are_won_on_a_real_photo(data_directory, find_program, recogniser, synthesiser):
    photo = data_directory / "photos/everyday/a21l63-1.jpg"
    labels = {label["type"]: label for label in json.loads(photo.with_suffix(".json").read_text())["objects"]}
    table, size = regctl.see(photo), read_image(photo).shape
    with (
        run_server("demo", photo, "--seed", 1) as get_address,
        launch_chromium(find_program) as browser,
        open_page(browser, get_address()) as page,
    ):
        prompt, outlines = page.locator("#prompt"), page.locator("#marks polygon")
        expect(outlines).to_have_count(len(table.objects))
        page.fill("#text", "the screwdriver")
        page.press("#text", "Enter")
        expect(page.locator("#marks .guess")).to_have_count(1)
        page.mouse.click(
            *get_screen_point(page.locator("#table"), labels["screwdriver"]["x"], labels["screwdriver"]["y"], size)
        )
        expect(prompt).to_have_class("won")
        expect(outlines).to_have_count(len(table.objects) - 1)
        page.click("#put-back")
        expect(outlines).to_have_count(len(table.objects))

        page.click("#red")
        expect(prompt).to_have_attribute("data-prompt-ids", "guide_last")
        target_id = table.resolve(prompt.inner_text()).ranking[0].id
        target = next(obj for obj in table.objects if obj.id == target_id)
        page.mouse.click(*get_screen_point(page.locator("#table"), target.x, target.y, size))
        expect(prompt).to_have_class("won")
