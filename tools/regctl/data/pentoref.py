"""Convert the TAKE-CV corpus, as published in PentoRef, to episode records."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from appliance.core.errors import InputError
from appliance.core.files import read_text

MISALIGNED_PARTS = {"r2_p2"}  # its transcripts are offset from its scenes by one episode
# Praat libraries reject the corpus's zero-length intervals, so the three fields are parsed here.
_INTERVAL_PATTERN = re.compile(r'xmin = ([\d.e-]+)\s+xmax = ([\d.e-]+)\s+text = "((?:[^"]|"")*)"')
_TAG_PATTERN = re.compile(r"<[^<>]*>")
_ROLE_TAGS = {"lm": "landmark", "rel": "relation"}
Interval = tuple[float, float, str]


def list_corpus_files(directory: Path) -> list[Path]:
    """Return every file under `directory` that `import_pentoref` may read."""
    return [path for path in directory.rglob("r*_p*") if path.suffix in (".TextGrid", ".xml", ".txt")]


def import_pentoref(directory: Path, skipped: Counter[str]) -> Iterator[dict[str, Any]]:
    """Yield an episode record for each usable episode under `directory`. Count the others in `skipped`, by reason."""
    grid_paths = sorted(path for path in directory.rglob("*.TextGrid") if re.fullmatch(r"r\d+_p\d+", path.stem))
    scene_paths = {path.stem: path for path in directory.rglob("r*_p*_*.xml")}
    if not grid_paths or not scene_paths:
        raise InputError(f"{directory}: no TAKE-CV transcripts (r1_p1.TextGrid) and scenes (r1_p1_1.xml) were found")
    for grid_path in grid_paths:
        tiers = _read_tiers(grid_path)
        acts = {start: act for start, _, act in tiers.get("A-dialogue-acts", [])}
        speech = [interval for interval in tiers.get("A-utts", []) if acts.get(interval[0], "INSTRUCT") == "INSTRUCT"]
        for start, end, episode_number in tiers.get("Episode", []):
            name = f"{grid_path.stem}_{episode_number}"
            if grid_path.stem in MISALIGNED_PARTS or name not in scene_paths:
                skipped["out of step with its scene" if grid_path.stem in MISALIGNED_PARTS else "no scene"] += 1
                continue
            episode = _parse_transcript(
                [
                    (onset - start, offset - start, text)
                    for onset, offset, text in speech
                    if start <= (onset + offset) / 2 < end
                ]
            )
            scene = _read_scene(scene_paths[name])
            if episode["text"] and scene["target"] is not None:
                yield {"id": name, "language": "de", "speaker": grid_path.stem.split("_")[0], **episode, **scene}
            else:
                skipped["no target" if episode["text"] else "no words"] += 1


def _read_tiers(path: Path) -> dict[str, list[Interval]]:
    parts = re.split(r'name = "([^"]*)"', read_text(path))
    return {
        name: [
            (float(start), float(end), text.strip())
            for start, end, text in _INTERVAL_PATTERN.findall(body)
            if text.strip() and start != end
        ]
        for name, body in zip(parts[1::2], parts[2::2], strict=True)
    }


def _parse_transcript(speech: list[Interval]) -> dict[str, Any]:
    words: list[str] = []
    roles, spans = [], []
    for start, end, text in speech:
        role, previous_count = "target", len(words)  # a tag that is never closed ends with its interval
        for part in re.split(r"(<[^<>]*>)", text):
            if _TAG_PATTERN.fullmatch(part):
                name = re.sub(r"\W", "", part)
                role = role if name not in _ROLE_TAGS else "target" if "/" in part else _ROLE_TAGS[name]
            else:
                part_words = re.findall(r"\w[\w-]*", re.sub(r"\{F\b|[:$']", "", part).lower())
                words += part_words
                roles += [role] * len(part_words)
        if len(words) > previous_count:
            spans.append([round(start, 2), round(end, 2), len(words) - previous_count])
    return {"text": " ".join(words), "roles": roles, "spans": spans}


def _read_scene(path: Path) -> dict[str, Any]:
    try:
        elements = [element for element in ElementTree.parse(path).iter("object") if len(element)]
        objects = [_parse_object(element) for element in elements]
    except (ElementTree.ParseError, KeyError, ValueError) as error:
        raise InputError(f"{path}: not a TAKE-CV scene ({error})") from None

    def find_marked_id(attribute: str, suffix: str) -> int | None:
        label_path = path.with_name(f"{path.stem}-{suffix}.txt")
        ids = [element.attrib["id"] for element in elements if element.get(attribute) == "True"]
        ids += read_text(label_path).split()[:1] if label_path.exists() else []
        return next((obj["id"] for name in ids for obj in objects if str(obj["id"]) == name), None)

    scene = {"width": 640, "height": 480, "objects": objects}
    return {
        "target": find_marked_id("isTarget", "final-selected"),
        "landmark": find_marked_id("isLandmark", "landmark"),
        "scene": scene,
    }


def _parse_object(element: ElementTree.Element) -> dict[str, Any]:
    parts = {part.tag: part.attrib for part in element.iter()}
    letters = next((part.attrib for part in element.iterfind("shape/distribution")), {})
    return {
        "id": int(element.attrib["id"]),
        "x": int(parts["position"]["x"]),
        "y": int(parts["position"]["y"]),
        "rgb": [round(float(parts["rgbValue"][channel])) for channel in "RGB"],
        "shape": {
            letter: round(float(probability), 3)
            for letter, probability in letters.items()
            if float(probability) > 0.001
        },
        "edges": int(parts["nbEdges"]["value"]),
        "orientation": round(float(parts["orientation"]["value"]), 1),
    }
