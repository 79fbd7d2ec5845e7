"""The slow pass with the real mask model: its conversion, its selection and its results on photos."""

import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest
from crowded_tables import CrowdedTable
from harness import run_cli, run_cli_raising
from hypothesis import given
from hypothesis import strategies as st

from appliance.core.errors import CorruptFileError, InputError, NotFoundError
from appliance.vision.certainty import CertaintyEstimator
from appliance.vision.detector import Detector
from appliance.vision.image_io import read_image
from appliance.vision.mask_candidates import CandidateSet
from appliance.vision.mask_model import BOX_PROMPT, DECODER_FILE, POINT_PROMPT, MaskModel
from appliance.vision.mask_proposals import Proposal
from appliance.vision.mask_selection import (
    MIN_PROBABILITY,
    SELECTOR_FILE,
    MaskSelector,
    select_masks,
    select_remaining_masks,
)
from appliance.vision.refiner import MANIFEST_FILE, REFINER_NAME, Refiner
from regctl.evaluation.photos import get_outlines, match_boxes, read_labels
from regctl.evaluation.scoring import list_labelled_photos
from regctl.training.vision.refiner import WEIGHTS_FILE, ensure_refiner
from regctl.training.vision.selector import Examples, fit_selector

GRID_SHAPE = (56, 56)


def create_candidates(*rectangles):
    proposals = []
    for index, (left, top, width, height) in enumerate(rectangles):
        mask = np.zeros(GRID_SHAPE, bool)
        mask[top : top + height, left : left + width] = True
        proposals.append(Proposal(mask, mask * 2.0 - 1, 1 - index / 100, 1, index, (top, left)))
    return CandidateSet(proposals, np.zeros(GRID_SHAPE, np.uint16))


@pytest.mark.parametrize(
    ("rectangles", "probabilities", "enclosures", "expected"),
    [
        pytest.param([(0, 0, 40, 5), (0, 0, 12, 5)], [0.55, 0.7], [0, 0.2], [0], id="a tool and its handle"),
        pytest.param([(0, 0, 40, 40), (9, 9, 9, 9)], [0.8, 0.6], [0, 1], [0, 1], id="a key on a book"),
        pytest.param([(0, 0, 40, 40), (9, 9, 9, 9)], [0.8, 0.32], [0, 1], [0], id="print on a book"),
        pytest.param(
            [(0, 0, 40, 20), (0, 0, 20, 20), (20, 0, 20, 20)], [0.6, 0.8, 0.5], [0, 0.6, 0.6], [1, 2], id="a pair"
        ),
    ],
)
def test_selection_prefers_whole_objects(rectangles, probabilities, enclosures, expected):
    selected = select_masks(create_candidates(*rectangles).masks, np.array(probabilities), np.array(enclosures))
    assert sorted(selected) == expected


def test_a_less_probable_mask_remains_only_where_nothing_is_selected():
    masks = create_candidates((0, 0, 20, 20), (5, 5, 20, 20), (30, 30, 20, 20), (31, 30, 15, 15), (0, 50, 4, 4)).masks
    assert select_remaining_masks(masks, np.array([0.9, 0.3, 0.25, 0.3, 0.3]), [0]) == [2]


@given(st.integers(0, 2**32 - 1))
def test_selection_keeps_no_duplicate_and_leaves_no_free_probable_candidate(seed):
    rng = np.random.default_rng(seed)
    candidates = create_candidates(*np.c_[rng.integers(0, 36, (20, 2)), rng.integers(3, 20, (20, 2))])
    probabilities, enclosures = rng.random((2, len(candidates)))
    selected = select_masks(candidates.masks, probabilities, enclosures)
    assert probabilities[selected].min() >= MIN_PROBABILITY
    assert candidates.ious[np.ix_(selected, selected)].max() < 0.7
    assert candidates.intersections[probabilities >= MIN_PROBABILITY][:, selected].any(axis=1).all()


def test_the_exported_selector_reads_features_by_name_and_ignores_unweighted_examples():
    signal, noise = np.random.default_rng(0).random((2, 400))
    examples = [
        Examples({"noise": noise, "fast_signal": signal}, (signal > 0.5) * 1.0, np.ones(400)),
        Examples({"noise": noise, "fast_signal": signal}, (signal < 0.5) * 1.0, np.zeros(400)),
    ]
    features = {"fast_signal": np.array([0.1, 0.9]), "unused": np.ones(2), "noise": np.full(2, 0.5)}
    features |= {"fast_labelled_fraction": np.zeros(2), "fast_label_confidence": np.zeros(2)}
    selector = MaskSelector(fit_selector(examples, seed=1))
    assert selector.predict_probabilities(features, True) == pytest.approx([0, 1], abs=0.15)
    assert np.diff(selector.predict_probabilities(features, False)) == pytest.approx(0.5, abs=0.15)


def test_the_pieces_of_a_real_pentomino_set_stay_as_the_fast_pass_finds_them(detector, real_frame_path):
    segmentation = detector.detect_objects(read_image(real_frame_path)).segmentation
    assert CertaintyEstimator().find_uncertain_labels(segmentation).sum() <= 3 < 36 == len(segmentation.confidences)


@pytest.mark.slow
def test_point_and_box_prompts_select_their_rectangle(refiner_directory):
    image = np.random.default_rng(0).normal(200, 3, (300, 200, 3)).astype(np.uint8)
    image[30:120, 100:180], image[180:270, 20:80] = (200, 30, 30), (30, 30, 200)
    model = MaskModel(refiner_directory)
    encoded = model.encode_image(image, (2, 1))
    for points, kinds, channel in (([(0.7, 0.25)], POINT_PROMPT, 2), ([(0.1, 0.6), (0.4, 0.9)], BOX_PROMPT, 0)):
        logits, qualities = model.predict_masks(encoded, np.array([points]), kinds)
        mask, expected = cv2.resize(logits[0, qualities[0].argmax()], (200, 300)) > 0, image[..., channel] == 30
        assert (mask & expected).sum() / (mask | expected).sum() > 0.9


@pytest.mark.long
def test_the_converted_graphs_agree_with_the_published_implementation(refiner_directory, data_directory):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    image = cv2.resize(read_image(data_directory / "photos/clutter/osd-3.jpg"), (448, 448))
    points, model = np.random.default_rng(0).uniform(0.2, 0.8, (16, 1, 2)), MaskModel(refiner_directory)
    logits, qualities = model.predict_masks(model.encode_image(image, (2, 2)), points, POINT_PROMPT)
    config = transformers.Sam2Config.from_pretrained(REFINER_NAME)
    config.vision_config.backbone_feature_sizes, config.prompt_encoder_config.image_size = (
        [[112] * 2, [56] * 2, [28] * 2],
        448,
    )
    pixels = torch.tensor((image / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)).float().permute(2, 0, 1)
    with torch.no_grad():
        reference = transformers.Sam2Model.from_pretrained(REFINER_NAME, config=config)
        output = reference(pixel_values=pixels[None], input_points=torch.tensor(points * 448 - 0.5).float()[None])
    masks, expected = logits[:, 1:] > 0, output.pred_masks[0].numpy() > 0
    assert ((masks & expected).sum(axis=(2, 3)) / (masks | expected).sum(axis=(2, 3))).mean() > 0.93
    assert np.abs(qualities[:, 1:] - output.iou_scores[0].numpy()).mean() < 0.03


@pytest.mark.slow
def test_a_real_heap_is_separated_and_a_region_changes_nothing_outside_it(refiner_directory, data_directory, detector):
    path = data_directory / "photos/clutter/osd-3.jpg"
    image, boxes = read_image(path), np.array([label.box for label in read_labels(path)])
    refiner, fast = Refiner(refiner_directory), detector.detect_objects(image)
    refined = refiner.refine_segmentation(image, fast.segmentation)
    fast_count, refined_count = (
        len(match_boxes(get_outlines(scene), boxes))
        for scene in (fast.scene, detector.measure_objects(refined, image).scene)
    )
    assert fast_count + 5 <= refined_count >= 0.7 * len(boxes)
    region = refined.labels == np.bincount(refined.labels.ravel())[1:].argmax() + 1
    revised, is_other = refiner.refine_segmentation(image, refined, region), (refined.labels > 0) & ~region
    pairs = np.unique([refined.labels[is_other], revised.labels[is_other]], axis=1)
    assert pairs.shape[1] == len(set(pairs[1]) - {0}) == len(refined.confidences) - 1


@pytest.mark.slow
def test_adjacent_bricks_that_the_fast_pass_separates_stay_separate(refiner_directory, data_directory, detector):
    refiner = Refiner(refiner_directory)
    photos = list_labelled_photos([data_directory / "photos/bricks"])
    first, second, *_ = sorted(photos, key=lambda path: -len(read_labels(path)))
    for path in (first, second):
        image = read_image(path)
        refined = refiner.refine_segmentation(image, detector.detect_objects(image).segmentation)
        assert len(refined.confidences) == len(read_labels(path))


@pytest.mark.slow
def test_neither_a_hand_nor_what_the_empty_table_shows_becomes_an_object(refiner_directory):
    table, detector, refiner = CrowdedTable(seed=1, count=4), Detector(), Refiner(refiner_directory)
    image = table.render_image(hand_over=table.pieces[-1])
    fast = detector.detect_objects(image).segmentation
    refined = refiner.refine_segmentation(image, fast)
    assert (fast.hand_mask.any(), refined.labels.any(), refined.labels[fast.hand_mask].any()) == (True, True, False)
    no_labels = np.zeros_like(fast.labels)
    changed_mask = np.indices(no_labels.shape)[1] < 30  # a strip of bare table
    unchanged = replace(
        fast, labels=no_labels, core_labels=no_labels, confidences=np.zeros(0), changed_mask=changed_mask
    )
    assert not refiner.refine_segmentation(image, unchanged, np.ones_like(changed_mask)).labels.any()


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(32, 32), (40, 900)])
def test_noise_of_any_shape_gives_a_consistent_segmentation(refiner_directory, detector, shape):
    image = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    fast = detector.detect_objects(image).segmentation
    region = np.zeros(fast.labels.shape, bool)
    region[:60, :60] = True
    refined = Refiner(refiner_directory).refine_segmentation(image, fast, region)
    assert len(detector.measure_objects(refined, image).scene) == refined.labels.max() == len(refined.confidences)


def test_a_missing_or_wrong_weights_file_is_named_and_installs_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("REGCTL_MODELS", str(tmp_path / "models"))
    monkeypatch.setenv("REGCTL_REFINER", str(tmp_path))
    with pytest.raises(NotFoundError, match=WEIGHTS_FILE):
        ensure_refiner()
    (tmp_path / WEIGHTS_FILE).write_bytes(b"other weights")
    with pytest.raises(CorruptFileError, match=WEIGHTS_FILE):
        ensure_refiner()
    assert not list((tmp_path / "models").glob("[!.]*"))


def test_a_truncated_graph_is_reported_as_damaged(refiner_directory, tmp_path):
    shutil.copytree(refiner_directory, tmp_path, dirs_exist_ok=True)
    (tmp_path / DECODER_FILE).write_bytes((refiner_directory / DECODER_FILE).read_bytes()[:1000])
    assert (tmp_path / MANIFEST_FILE).is_file()
    with pytest.raises(CorruptFileError, match=str(tmp_path)):
        Refiner(tmp_path)


@pytest.mark.slow
def test_rebuilding_the_selector_needs_two_sources_and_writes_a_usable_file(
    refiner_directory, data_directory, tmp_path
):
    arguments = "rebuild", "selector", "--photos", tmp_path, "--out", tmp_path / "out", "--size", "0.005"
    for name in ("vct2-4", "umucv-1"):
        run_cli_raising(InputError, *arguments)
        for path in (data_directory / "photos/clutter").glob(f"{name}.*"):
            shutil.copy(path, tmp_path)
    run_cli(*arguments)
    image = read_image(tmp_path / "vct2-4.jpg")
    analysis = Refiner(refiner_directory).analyse_image(image, Detector().detect_objects(image).segmentation)
    probabilities = MaskSelector((tmp_path / "out" / SELECTOR_FILE).read_bytes()).predict_probabilities(
        analysis.features, False
    )
    assert probabilities.min() < 0.1 < 0.5 < probabilities.max()
