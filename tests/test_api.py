"""The public Python API, and the examples of docs/python.md."""

import importlib.util
import queue
import re
import shutil

import numpy as np
import pytest
from conftest import skip_or_fail
from harness import PIECES, ROOT, TABLE_IMAGE, run_cli_expecting_error, run_cli_json, run_cli_raising

import regctl
from appliance.core.errors import InputError, LimitError, NotFoundError, UnsupportedFormatError
from appliance.core.strategy import Strategy

*EXAMPLES, RETICO_MODULE = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)


@pytest.fixture(scope="module")
def table():
    return regctl.see(TABLE_IMAGE)


def get_object_id(table, piece_index):
    return table.object_at(*PIECES[piece_index].find_interior_point()).id


def test_the_documented_examples_run(photo_path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(photo_path, "table.jpg")
    namespace = {}
    exec("\n".join(EXAMPLES), namespace)
    assert namespace["listener"].belief.ranking[0].id == get_object_id(namespace["table"], 4)
    assert namespace["guide"].found


def test_objects_have_the_fields_of_the_command(table, photo_path):
    printed = run_cli_json("see", photo_path)["objects"][3]
    assert set(printed) == set(vars(table.objects[3]))
    assert (printed["x"], printed["colour"]) == (table.objects[3].x, table.objects[3].colour)


def test_two_listeners_on_one_table_are_independent(table):
    first, second = table.listen(), table.listen()
    first.add("purple")
    second.add("pink")
    first.add("grey")
    assert first.revoke() == table.resolve("purple")
    assert second.belief.ranking[0].id == get_object_id(table, 9)


@pytest.mark.parametrize("strategy", Strategy)
def test_a_guide_terminates_for_any_answers(table, strategy):
    for apply_answer, expected_found in ((regctl.Guide.accept, True), (regctl.Guide.reject, False)):
        guide = table.guide(get_object_id(table, 6), strategy=str(strategy))
        for _ in range(20):
            if not guide.done:
                assert guide.text
                apply_answer(guide)
        assert (guide.done, guide.found, guide.text) == (True, expected_found, "")


def test_bad_input_raises_reg_error(table):
    for call, error_type, value in (
        (lambda: regctl.see(TABLE_IMAGE / 255), InputError, "uint8"),
        (lambda: regctl.see(np.zeros((2, 2, 3), np.uint8)), LimitError, "2x2"),
        (lambda: regctl.see("nowhere.jpg"), NotFoundError, "nowhere.jpg"),
        (lambda: regctl.see(TABLE_IMAGE, model="nowhere.bundle"), InputError, "nowhere.bundle"),
        (lambda: table.guide(99), NotFoundError, "99"),
        (lambda: table.guide(0, strategy="best"), NotFoundError, "installment"),
        (lambda: table.listen().revoke(), NotFoundError, None),
    ):
        with pytest.raises(regctl.RegError, match=value) as raised:
            call()
        assert isinstance(raised.value, error_type)


def test_see_refuses_to_overwrite_its_input_and_reports_heic(photo_path, tmp_path):
    copy = shutil.copy(photo_path, tmp_path / "copy.png")
    run_cli_expecting_error("see", copy, "--out", copy)
    assert copy.read_bytes() == photo_path.read_bytes()
    (tmp_path / "IMG_1.HEIC").write_bytes(b"\0\0\0\x18ftypheic" + bytes(99))
    run_cli_raising(UnsupportedFormatError, "see", tmp_path / "IMG_1.HEIC", match="IMG_1.HEIC.*JPEG")


def test_the_retico_module_follows_adds_revokes_and_commits(table):
    if not importlib.util.find_spec("retico_core"):
        skip_or_fail("retico-core")
    from retico_core import UpdateMessage, UpdateType
    from retico_core.debug import CallbackModule
    from retico_core.text import TextTriggerModule

    namespace, received = {}, queue.Queue()
    exec(RETICO_MODULE, namespace)
    source, module = TextTriggerModule(), namespace["ResolverModule"](table)
    sink = CallbackModule(lambda message: [received.put(pair) for pair in message])
    source.subscribe(module)
    module.subscribe(sink)
    words = {text: source.create_iu() for text in ("the", "pink", "purple")}
    for text, word in words.items():
        word.text = text
    add, revoke, commit = UpdateType.ADD, UpdateType.REVOKE, UpdateType.COMMIT
    try:
        module.run()
        sink.run()
        for text, update in (("the", add), ("pink", add), ("pink", revoke), ("purple", add), ("purple", commit)):
            source.append(UpdateMessage.from_iu(words[text], update))
        updates = [received.get(timeout=60) for _ in range(8)]
    finally:
        module.stop()
        sink.stop()
    assert [unit.payload.text for unit, update in updates if update is add] == ["the", "the pink", "the", "the purple"]
    assert (updates[-1][1], updates[-1][0].payload.ranking[0].id) == (commit, get_object_id(table, 4))
