"""Read the booted appliance's transcript from `regctl watch`, and follow Guide's instructions from it."""

import difflib
import json
import subprocess
import threading

from appliance.language.words import tokenise
from booted.machine import wait_until
from booted.owner import Owner
from booted.service import list_connections


class TranscriptReader:
    def __init__(self, machine):
        owner = Owner(machine)
        self._lines, self._next_index = [], 0
        existing_connections = list_connections(machine)
        command = owner.build_command("watch", "table", "--json")
        self._process = subprocess.Popen(command, env=owner.env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
        self._reader = threading.Thread(target=self._read_lines, daemon=True)
        self._reader.start()
        wait_until(lambda: list_connections(machine) - existing_connections, "`regctl watch` to start")

    def _read_lines(self):
        for raw_line in self._process.stdout:
            line = json.loads(raw_line)
            print(f"{line['who']}: {line['text']}", flush=True)
            self._lines.append(line)

    def wait_for_line(self, speaker):
        """Wait for the first unread line whose speaker is `speaker`, and return its text."""

        def find_indices():
            assert self._process.poll() is None, "the appliance has stopped"
            return [
                index for index, line in enumerate(self._lines) if index >= self._next_index and line["who"] == speaker
            ]

        index = wait_until(find_indices, f"a line from the {speaker}")[0]
        self._next_index = index + 1
        return self._lines[index]["text"]

    def get_latest_line(self, speaker):
        self._next_index = len(self._lines)
        return next(line["text"] for line in reversed(self._lines) if line["who"] == speaker)

    def follow_guide(self, press_green):
        """Accept each installment, from the latest one to the pick-up request. Return their texts."""
        steps = [self.get_latest_line("device")]
        while "pick up" not in steps[-1].lower():
            press_green()
            self.wait_for_line("button")
            steps.append(self.wait_for_line("device"))
        return steps

    def close(self):
        self._process.terminate()
        self._process.wait()
        self._reader.join()
        self._process.stdout.close()


def identify_target(steps, owner, frame):
    """Return the object in `frame` whose `regctl describe` route is the most similar to the texts `steps`."""
    words = tokenise(" ".join(steps))

    def compute_similarity(route):
        return difflib.SequenceMatcher(None, words, tokenise(" ".join(step["text"] for step in route["steps"]))).ratio()

    target_id = max(owner.run_json_lines("describe", frame), key=compute_similarity)["target"]
    return next(obj for obj in owner.run_json("see", frame)["objects"] if obj["id"] == target_id)
