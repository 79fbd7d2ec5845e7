"""A crowded table through the commands, the API, the benchmark and the demo, with the real refiner and encoder."""

import pytest
from browser_helpers import get_screen_point, launch_chromium, open_page, run_server, wait_for_condition
from harness import run_cli_json, write_json_lines
from playwright.sync_api import expect

import regctl
from appliance.vision.image_io import write_image
from appliance.vision.overlay import find_visible_points
from regctl.bench.scene import OBJECT_COUNT, render_crowded_table
from regctl.data.episodes import read_episodes
from regctl.data.perception import detect_objects
from regctl.evaluation.photos import get_outlines, match_boxes
from regctl.simulation.tabletop import RenderedTable

DEMO_SEED = 6  # a heap whose every object vision finds, so that a click lifts exactly one detection


@pytest.mark.slow
def test_the_command_the_api_and_an_episode_give_one_refined_scene(refiner_directory, tmp_path):
    frame, boxes, _ = render_crowded_table(seed=100)
    write_image(photo := tmp_path / "heap.png", frame)
    scene = regctl.see(frame).scene
    fast_count, final_count = (
        len(match_boxes(get_outlines(each), boxes)) for each in (detect_objects(frame, None), scene)
    )
    assert final_count >= max(fast_count + 1, 0.75 * OBJECT_COUNT)
    record = {"text": "that one", "image": photo.name, "target": 0}
    (episode,) = read_episodes([write_json_lines(tmp_path / "episodes.jsonl", [record])])
    assert episode.scene.objects == scene.objects
    ranking = run_cli_json("resolve", photo, "the leftmost one")["ranking"]
    assert {entry["id"]: tuple(map(tuple, entry["outline"])) for entry in ranking} == {
        obj.id: obj.outline for obj in scene.objects
    }


@pytest.mark.real_time
def test_both_games_are_won_on_the_heap_and_the_console_shows_its_refined_outlines(
    refiner_directory, find_program, recogniser, synthesiser
):
    camera = RenderedTable(count=4, seed=DEMO_SEED, layout="crowded")  # the key is laid down after this frame
    table, size, book = regctl.see(camera.frame), camera.frame.shape, camera.pieces[0]
    refined_outlines = {obj.outline for obj in table.objects} - {
        obj.outline for obj in detect_objects(camera.frame, None).objects
    }
    expected_points = {" ".join(f"{x},{y}" for x, y in outline) for outline in refined_outlines}
    with (
        run_server("demo", "--crowded", "--pieces", 4, "--seed", DEMO_SEED) as get_address,
        launch_chromium(find_program) as browser,
        open_page(browser, get_address()) as page,
    ):
        prompt, outlines = page.locator("#prompt"), page.locator("#marks polygon")
        read_points = "shapes => shapes.map((shape) => shape.getAttribute('points'))"
        wait_for_condition(page, lambda: set(outlines.evaluate_all(read_points)) & expected_points)
        expect(outlines).to_have_count(len(table.objects) + 1)
        with open_page(browser, get_address()) as console:
            expect(console.locator("#seen polygon")).to_have_count(len(table.objects) + 1)
        page.fill("#text", "the key on the book")
        page.press("#text", "Enter")
        expect(page.locator("#marks .guess")).to_have_count(1)
        page.mouse.click(*get_screen_point(page.locator("#table"), book.x, book.y, size))
        expect(prompt).to_have_class("won")
        expect(outlines).to_have_count(len(table.objects))

        page.click("#red")
        expect(prompt).to_have_attribute("data-prompt-ids", "guide_last")
        target_point = find_visible_points(table.scene)[table.resolve(prompt.inner_text()).ranking[0].id]
        page.mouse.click(*get_screen_point(page.locator("#table"), *target_point, size))
        expect(prompt).to_have_class("won")


@pytest.mark.long
def test_the_scene_and_memory_benchmarks_report_their_figures(refiner_directory, recogniser, synthesiser):
    report = run_cli_json("bench", "--only", "scene", "--only", "memory")
    rows = report["rows"]
    ours, baseline = rows["scene"], rows["scene, grid and float32"]
    assert report["ratios"]["scene"] == round(baseline["median_ms"] / ours["median_ms"], 1)
    assert min(ours["box_f1"], baseline["box_f1"]) > rows["scene, the fast pass with no names"]["box_f1"]
    assert rows["scene, one object added"]["fraction_of_scene"] > 0
    assert 0 < rows["memory, speaking at a crowded table"]["peak_mb"] < 1400
    assert report["processor"]
