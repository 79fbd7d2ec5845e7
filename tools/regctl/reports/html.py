"""Render a self-contained HTML report, with plots and images as data URIs. All text is escaped."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from appliance.core.arrays import RgbImage
from appliance.vision.image_io import encode_jpeg

MAX_ERROR_CASES = 60


@dataclass(frozen=True)
class ErrorCase:
    """One wrongly resolved episode or lost round: a thumbnail as a data URI, a caption and the dialogue."""

    image_uri: str
    text: str
    note: str
    lines: Sequence[str] = ()


@dataclass(frozen=True)
class Plot:
    """A PNG plot with its caption."""

    png: bytes
    caption: str

    @property
    def image_uri(self) -> str:
        """The PNG as a data URI."""
        return "data:image/png;base64," + base64.b64encode(self.png).decode()


@dataclass(frozen=True)
class Section:
    """One titled section of a report. Empty fields are not rendered."""

    title: str
    text: Sequence[str] = ()  # paragraphs
    table: Sequence[Sequence[object]] = ()  # the first row is the header
    terms: Mapping[str, str] | None = None
    plots: Sequence[Plot] = ()
    error_cases: Sequence[ErrorCase] = ()


def encode_data_uri(image: RgbImage) -> str:
    """Return an RGB `image` as a JPEG data URI."""
    return "data:image/jpeg;base64," + base64.b64encode(encode_jpeg(image, 75)).decode()


def encode_png(figure: Figure) -> bytes:
    """Return the matplotlib `figure` as PNG bytes."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return buffer.getvalue()


def render_line_plot(
    series: Mapping[str, Sequence[Sequence[float]]], x_label: str, y_label: str, diagonal: bool = False
) -> bytes:
    """Return a PNG with one line for each entry of `series`, a sequence of (x, y) with y in [0, 1]."""
    figure = Figure((5.2, 3.6), layout="constrained")
    axes = figure.subplots()
    if diagonal:
        axes.plot([0, 1], [0, 1], ":", color="grey")
    for name, points in series.items():
        axes.plot([point[0] for point in points], [point[1] for point in points], "o-", label=name)
    axes.set(xlabel=x_label, ylabel=y_label, ylim=(0, 1.02))
    axes.legend()
    return encode_png(figure)


def render_page(title: str, metadata: Mapping[str, str], sections: Sequence[Section]) -> str:
    """Return the HTML page; `metadata` lists the report's inputs under the title."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=jinja2.StrictUndefined
    )
    return environment.get_template("page.html").render(title=title, metadata=metadata, sections=sections)
