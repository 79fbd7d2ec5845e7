"""The commands of docs/tutorial.md, with a simulated visitor in place of the reader."""

import re
import shlex

import pytest
from harness import GREEN, PIECES, RED, ROOT, LoopHarness, run_cli

from appliance.core.events import TeachRequest


def play_tutorial_rounds(directory):
    with LoopHarness(directory) as harness:
        for _ in range(3):
            harness.type_text("the flamingo one")
            harness.pick_up(harness.get_object_id(PIECES[9]))
            harness.show_pieces(PIECES)
        harness.loop.post_event(TeachRequest())
        harness.pick_up(harness.get_object_id(PIECES[4]))
        harness.type_text("this is a helicopter")
        harness.press_button(GREEN)


@pytest.mark.slow
def test_the_tutorial_commands_teach_new_words(tmp_path):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)
    demo, *commands = [shlex.split(line)[1:] for block in blocks for line in block.splitlines()]
    play_tutorial_rounds(tmp_path / demo[-1])
    for command in commands:
        run_cli(*command, cwd=tmp_path)
    assert (tmp_path / "word.png").exists()
    with LoopHarness(tmp_path / "state") as harness:
        for text, piece in (("the flamingo one", 9), ("the helicopter", 4)):
            harness.type_text(text)
            assert harness.game.posterior.argmax() == harness.game.table.scene.find_index(
                harness.get_object_id(PIECES[piece])
            )
            assert harness.game.posterior.max() > 0.5
            harness.press_button(RED, seconds=2)
        table = harness.loop.dialogue.table
        assert "helicopter" in table.names[table.scene.find_index(harness.get_object_id(PIECES[4]))]
